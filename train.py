"""The commands: `python train.py COMMAND --option=value`, or as functions that take the options as keywords.

See `python train.py --help`, or docs/options.md.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .detector import Detections, Detector
if TYPE_CHECKING or __package__:
    from . import utils
else:
    import utils

__all__ = ["check", "eval", "export", "main", "predict", "train"]


def train(*, loggers: "Sequence[utils.Logger | utils.Callback]" = (), **options: Any) -> "Detector":
    """Train, score, and return the detector. Each of the `loggers` is a `Logger`, or a function that takes records."""
    return run("train", options, loggers=loggers)


def eval(**options: Any) -> dict[str, Any]:
    """Score a detector, and return what `scores.json` holds."""
    return run("eval", options)


def predict(*inputs: str | os.PathLike[str], **options: Any) -> "list[Detections]":
    """Write what is found in images, folders and videos, and return it for each image or frame."""
    return run("predict", options, inputs)


def check(**options: Any) -> dict[str, Any]:
    """Describe a data set, and return the summary."""
    return run("check", options)


def export(**options: Any) -> Path:
    """Write a detector as ONNX, and return the file."""
    return run("export", options)


def run(command: str, options: dict[str, Any], inputs: Sequence[str | os.PathLike[str]] = (), **extras: Any) -> Any:
    config = utils.configured(command, options, inputs)
    return load(command).run(config, **extras)


def main(words: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status: 1 for bad input, 2 for a bad command line."""
    words = sys.argv[1:] if words is None else words
    if utils.wants_help(words):
        print(utils.help_text("frcnn" if __package__ else "python train.py", words))
        return 0
    utils.tune_allocator()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's code page may lack the letters of a class name
        sys.stdout.reconfigure(errors="backslashreplace")
    functions: dict[str, Any] = {"train": train, "eval": eval, "predict": predict, "check": check, "export": export}
    try:
        utils.dispatch(words, functions | {name: partial(run_with_keywords, name) for name in ("doctor", "demo")})
    except KeyboardInterrupt as stop:
        return 128 + getattr(stop, "number", 2)
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        if os.environ.get("FRCNN_TRACEBACK"):
            raise
        print("error:", "\n".join(map(utils.printable, utils.error_text(error).split("\n"))), file=sys.stderr)
        return 2 if isinstance(error, utils.UsageError) else 1
    return 0


def run_with_keywords(command: str, **options: Any) -> None:
    run(command, options)


def load(command: str) -> ModuleType:
    """Importing torch makes many objects that live to the end, and the collector would keep walking them."""
    first = "torch" not in sys.modules and gc.isenabled()
    if first:
        gc.disable()
    try:
        return import_module(f"{__package__ or ''}.commands.{command}".lstrip("."))
    finally:
        if first:
            gc.freeze()
            gc.enable()
            atexit.register(gc.unfreeze)  # or Triton reports its frozen objects as leaks


class CallableModule(ModuleType):
    """Importing this file makes `frcnn.train` the module, which must still work as the function."""

    __call__ = staticmethod(train)


if __name__ == "__main__":
    sys.exit(main())
sys.modules[__name__].__class__ = CallableModule
