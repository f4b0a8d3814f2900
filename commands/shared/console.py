"""Talking to the user. Only results go to standard output, and only the first process speaks."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from .. import utils


def say(*lines: str) -> None:
    if utils.rank() == 0:
        for line in lines:
            tqdm.write(utils.printable(line), sys.stderr)


def progress(items: Iterable[Any], title: str, total: int, initial: int = 0) -> Any:
    interval = 0.2 if sys.stderr.isatty() else 30  # a log file would get every redraw
    return tqdm(items, title, total, initial=initial, mininterval=interval, maxinterval=60, disable=utils.rank() > 0)
