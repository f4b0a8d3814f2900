"""Ctrl-C and SIGTERM, held back until the training loop is at a point from which it can resume."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int):
        self.number = number


class Interrupts:
    def __init__(self) -> None:
        self.received = 0  # the signal's number
        self._holding = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Both signals raise `Stopped`, so that a checkpoint being written is finished on the way out."""
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A signal only sets `received`, and is raised at the end. A second Ctrl-C does not wait."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
        if self.received:
            raise Stopped(self.received)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        insisting, self.received = self.received == number == signal.SIGINT, number
        if insisting or not self._holding:
            raise Stopped(number)
