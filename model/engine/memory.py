"""What happens when memory runs out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from .. import ops


class OutOfMemory(torch.OutOfMemoryError, MemoryError):
    """Nothing more could be freed. The message is one line, and says what to lower."""


class StepTooLarge(OutOfMemory):
    """The step changed nothing, so the model and the optimiser are fit to be saved."""


def unless_out_of_memory[T](function: Callable[[], T]) -> T | None:
    """None if memory ran out. By then the error is gone, and with it the tensors that its traceback held."""
    try:
        return function()
    except Exception as error:
        if isinstance(error, OutOfMemory) or not ops.is_out_of_memory(error):
            raise
    return None


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """For work that cannot be tried again: turns PyTorch's paragraph into an `OutOfMemory`."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, OutOfMemory) or not ops.is_out_of_memory(error):
            raise
        raise OutOfMemory(advice) from None
