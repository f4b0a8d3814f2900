"""`export`: write a detector as one ONNX graph, after trying it in ONNX Runtime."""

from importlib.util import find_spec
from pathlib import Path

import skimage.data
import torch

from . import model, utils
from .shared.console import say
from .shared.models import load_model
from .shared.runs import announce, chosen_checkpoint


def run(config: utils.Config) -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise utils.UsageError(f"export needs the onnx extra: pip install {' '.join(missing)}")
    if config.out and Path(config.out).suffix.lower() != ".onnx":  # a slip could otherwise replace the checkpoint
        raise utils.UsageError(f"--out needs a name that ends in .onnx, not {Path(config.out).name!r}")
    path, folder = chosen_checkpoint(config)
    net = load_model(config, path, torch.device("cpu"))
    announce("exporting", path, folder)
    photographs = [skimage.data.chelsea(), skimage.data.astronaut()[:, 60:420].copy()]
    graph = model.export_onnx(net, config.score_thresh, photographs)
    out = config.out or default_file(graph)
    with utils.atomic_write(out) as file:
        file.write(graph)
    say(f"{out}: {len(graph) / 1e6:.0f} MB; ONNX Runtime gives the model's detections")


def default_file(graph: bytes) -> Path:
    """`model.onnx`, or a numbered name where another graph has that one."""
    files = (Path(f"{name}.onnx") for name in utils.numbered("model"))
    return next(file for file in files if not file.exists() or (file.is_file() and file.read_bytes() == graph))
