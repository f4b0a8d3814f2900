"""Writing checkpoints, at once or while training goes on."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from ..files import atomic_write


def save_tensors(content: Any, path: str | os.PathLike[str]) -> None:
    with atomic_write(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch's writer trips over its own short write, and hides the full disk
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


class BackgroundSaver:
    """Copies the tensors, then writes the copies in a thread: one file at a time, and in order."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def save(self, content: Any, path: str | os.PathLike[str], device: torch.device) -> None:
        self.wait()
        frozen = snapshot(content)
        copied = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

        def write() -> None:
            if copied is not None:
                copied.synchronize()
            save_tensors(frozen, path)

        self._pending = self._thread.submit(write)

    def check(self) -> None:
        """Raise the error of a save that has failed, without waiting for one that is under way."""
        if self._pending is not None and self._pending.done():
            self.wait()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()


def snapshot(content: Any) -> Any:
    if isinstance(content, torch.Tensor):
        return content.to("cpu", non_blocking=True, copy=True)
    if isinstance(content, dict):
        return {key: snapshot(value) for key, value in content.items()}
    return list(content) if isinstance(content, list) else content
