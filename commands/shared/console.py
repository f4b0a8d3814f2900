"""Talking to the user. Only results go to standard output, and only the first process speaks."""

import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .. import utils

with warnings.catch_warnings(action="ignore"):  # a notebook without ipywidgets gets the text bar, with no complaint
    from tqdm.auto import tqdm


class Messages:
    """Standard error, except that a closed terminal or pipe does not end a run before it has saved."""

    def write(self, text: str) -> None:
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


MESSAGES: Any = Messages()


def say(*lines: str) -> None:
    if utils.rank() == 0:
        for line in lines:
            tqdm.write(utils.printable(line), MESSAGES)


def progress(items: Iterable[Any], title: str, total: int | None, initial: int = 0) -> Any:
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30  # a log file would get every redraw
    return tqdm(
        items,
        desc=title,
        total=total,
        file=MESSAGES,
        dynamic_ncols=True,
        initial=initial,
        disable=utils.rank() > 0,
        mininterval=interval,
        maxinterval=60,
    )
