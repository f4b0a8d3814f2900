"""`export`: write a detector as one ONNX graph, after trying it in ONNX Runtime."""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import skimage.data
import torch

from . import data, model, utils
from .shared.console import say
from .shared.models import load_model
from .shared.runs import announce, chosen_checkpoint

CHECKED_IMAGES = 3
LEAST_SIDE = 1000  # to which a larger image may be shrunk


def run(config: utils.Config) -> Path:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise utils.UsageError(f"export needs the onnx extra: pip install {' '.join(missing)}")
    if config.out and Path(config.out).suffix.lower() != ".onnx":  # a slip could otherwise replace the checkpoint
        raise utils.UsageError(f"--out needs a name that ends in .onnx, not {Path(config.out).name!r}")
    if config.precision not in ("auto", "fp32", "fp16"):
        raise utils.UsageError(f"export takes --precision=fp32 or fp16, not {config.precision}")
    path, folder = chosen_checkpoint(config)
    net = load_model(config, path, torch.device("cpu"))
    announce("exporting", path, folder)
    images = own_images(folder) or [skimage.data.chelsea(), skimage.data.astronaut()[:, 60:420]]
    graph = model.export_onnx(net, config.score_thresh, images, "fp16" if config.precision == "fp16" else "fp32")
    out = Path(config.out or default_file(graph))
    with utils.atomic_write(out) as file:
        file.write(graph)
    say(f"{out}: {len(graph) / 1e6:.0f} MB; ONNX Runtime gives the model's detections")
    if net.tile:
        say(f"the graph neither resizes nor cuts its input: give it tiles of {net.tile} pixels, at full resolution")
    return out


def own_images(run: utils.RunFolder | None) -> list[np.ndarray]:
    """The fullest (H, W, 3) images that the run was scored on, if its data is still there."""
    with suppress(ValueError, OSError):
        if run:
            dataset = data.open_splits(run.read_config().data).test
            fullest = np.argsort(-dataset.object_counts, kind="stable")[:CHECKED_IMAGES]
            return [dataset.read(index, (LEAST_SIDE, LEAST_SIDE)).transpose(1, 2, 0) for index in fullest]
    return []


def default_file(graph: bytes) -> Path:
    """`model.onnx`, or a numbered name where another graph has that one."""
    files = (Path(f"{name}.onnx") for name in utils.numbered("model"))
    return next(file for file in files if not file.exists() or (file.is_file() and file.read_bytes() == graph))
