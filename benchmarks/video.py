"""Time `predict` on videos and its pre-labels on photographs, beside the bare prediction.

python benchmarks/video.py CHECKPOINT [--frames=150]

A command is called as a function, so its time leaves out importing torch, and holds all else.
"""

import contextlib
import io
import sys
import tempfile
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import fire
import numpy as np
from PIL import Image
from timing import medians, photograph, print_header, print_row

import data
import train
from detector import Detector

SIZES = [(480, 640), (1080, 1920)]
TICK = Fraction(1, 25)


def write_inputs(folder, size, frames):
    """A photograph that moves, as a video and as JPEG files."""
    scene = photograph((size[0], size[1] + 2 * frames)).transpose(1, 2, 0)
    (folder / "photos").mkdir(parents=True)
    with data.writing_video(folder / "clip.mp4") as writer:
        for number in range(frames):
            picture = Image.fromarray(scene[:, 2 * number : 2 * number + size[1]])
            picture.save(folder / f"photos/{number}.jpg", quality=90)
            writer.write(picture, data.Frame(None, number, number * TICK, TICK, TICK, Fraction(1)))
    return np.array(picture)


def contenders(checkpoint, folder, image, frames):
    detector, outs = Detector.load(checkpoint), (folder / str(number) for number in count())
    predict = partial(train.predict, load_path=checkpoint)
    return {
        "bare": lambda: [detector.net.predict([image]) for _ in range(frames)],
        "`detector(video)`": lambda: sum(map(len, detector(folder / "clip.mp4"))),
        "`predict VIDEO`": lambda: predict(folder / "clip.mp4", out=next(outs)),
        "`predict FOLDER --format=coco`": lambda: predict(folder / "photos", format="coco", out=next(outs)),
    }


def main(checkpoint, frames=150):
    print_header("Size", "Interface", "ms a frame", "Share of the bare rate")
    for size in SIZES:
        with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(io.StringIO()):
            functions = contenders(checkpoint, Path(name), write_inputs(Path(name), size, frames), frames)
            times = medians(functions, Detector.load(checkpoint).net.device, 1)
        for interface, seconds in times.items():
            print_row(
                f"{size[1]}x{size[0]}", interface, f"{seconds / frames * 1e3:.0f}", f"{times['bare'] / seconds:.0%}"
            )


if __name__ == "__main__":
    fire.Fire(main)
