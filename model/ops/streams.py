"""Two pieces of work at once, in a CUDA graph. Most of a step's kernels are too small to fill a GPU alone."""

from collections.abc import Callable
from functools import cache

import torch


def at_once[T, U](first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """`first(), second()`. Neither may write what the other reads, and no gradient may flow through `first`.

    Both keep their inputs until they have met again, so neither stream's memory is reused under the other.
    """
    if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
        return first(), second()  # launched one by one, the kernels would not queue up anyway
    main = torch.cuda.current_stream()
    side = partner_of(main)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            aside = first()
        return aside, second()
    finally:
        main.wait_stream(side)


@cache
def partner_of(stream: torch.cuda.Stream) -> torch.cuda.Stream:
    """PyTorch lends its few streams in turn, and those of this priority are not the ones that record."""
    return torch.cuda.Stream(stream.device, priority=-1)
