"""Ctrl-C, SIGTERM and SIGHUP, held back until the training loop is at a point from which it can resume."""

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
        """The first signal raises `Stopped`, so that a checkpoint being written is finished on the way out."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup must keep working
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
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
        earlier, self.received = self.received, number
        if earlier == number == signal.SIGINT or not (earlier or self._holding):
            raise Stopped(number)
