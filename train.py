"""The command line: `python train.py COMMAND --option=value`. See `python train.py --help`."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from . import utils
else:
    import utils


def main(words: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status: 1 for bad input, 2 for a bad command line."""
    words = sys.argv[1:] if words is None else words
    if utils.wants_help(words):
        print(utils.help_text("frcnn" if __package__ else "python train.py", words))
        return 0
    # Read as torch loads: large tensors get huge pages, where faulting them in small ones takes a tenth of a CPU step.
    if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's code page may lack the letters of a class name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command, config = utils.parse(words)
        load(command).run(config)
    except KeyboardInterrupt as stop:
        return 128 + getattr(stop, "number", 2)
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        if os.environ.get("FRCNN_TRACEBACK"):
            raise
        print("error:", "\n".join(map(utils.printable, utils.error_text(error).split("\n"))), file=sys.stderr)
        return 2 if isinstance(error, utils.UsageError) else 1
    return 0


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


if __name__ == "__main__":
    sys.exit(main())
