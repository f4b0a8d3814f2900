"""Time `Detector` and the exported graph on small and large photographs: `python benchmarks/deployment.py`."""

import sys
import tempfile
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import numpy as np
import onnxruntime
import torch
from PIL import Image
from timing import medians, photograph, print_header, print_row

import model
from detector import Detector

SIZES = [(48, 64), (375, 500), (6000, 8000)]  # all are resized to 600x800

if __name__ == "__main__":
    nets = [model.FasterRCNNVGG16(pretrained=False, precision=precision) for precision in ("auto", "fp32")]
    session, detector = onnxruntime.InferenceSession(model.export_onnx(nets[1])), Detector(nets[0])
    print_header("Image", "`Detector`, JPEG file", "`Detector`, array", "`predict` in fp32", "ONNX Runtime")
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            image, path = np.ascontiguousarray(photograph(size).transpose(1, 2, 0)), Path(folder, "photograph.jpg")
            Image.fromarray(image).save(path, quality=90)
            contenders = {
                "file": partial(detector, path),
                "array": partial(detector, image),
                "fp32": partial(nets[1].predict, [image]),
                "onnx": partial(session.run, None, {"image": image}),
            }
            times = medians(contenders, torch.device("cpu"), 3).values()
            print_row(f"{size[1]}x{size[0]}", *(f"{seconds * 1e3:.0f} ms" for seconds in times))
