"""`export`: write a detector as one ONNX graph, after trying it in ONNX Runtime."""

from importlib.util import find_spec
from pathlib import Path

import skimage.data
import torch

from . import model, utils
from .shared.console import say
from .shared.models import load_model
from .shared.runs import find_checkpoint


def run(config: utils.Config) -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise utils.UsageError(f"export needs the onnx extra: pip install {' '.join(missing)}")
    out = Path(config.out or "model.onnx")
    if out.suffix.lower() != ".onnx":  # a slip could otherwise replace the checkpoint
        raise utils.UsageError(f"--out needs a name that ends in .onnx, not {out.name!r}")
    net = load_model(config, find_checkpoint(config)[0], torch.device("cpu"))
    photographs = [skimage.data.chelsea(), skimage.data.astronaut()[:, 60:420].copy()]
    graph = model.export_onnx(net, config.score_thresh, photographs)
    with utils.atomic_write(out) as file:
        file.write(graph)
    say(f"{out}: {len(graph) / 1e6:.0f} MB; ONNX Runtime gives the model's detections")
