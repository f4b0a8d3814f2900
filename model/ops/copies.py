"""Copies of the weights in the type and layout that run fastest. The parameters stay fp32, and stay where they are.

Casting 137M weights in every call would cost as much as the prediction itself.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from . import writes


@dataclass
class Copy:
    value: Any
    edition: Hashable  # of what it was made from
    replaced: "Copy | None" = None  # one of another shape, which a stale CUDA graph may yet read


class WeightCopies:
    """Each is made on first use, and again after any write to its parameter."""

    def __init__(self) -> None:
        self.dtype = torch.float32  # set before the first use
        self._casts = WeakIdKeyDictionary()
        self._packs = WeakIdKeyDictionary()
        self._leaves: dict[Tensor, Tensor] | None = None

    def working(self, parameter: Tensor) -> Tensor:
        """What a fused layer computes with."""
        if not (parameter.requires_grad and torch.is_grad_enabled()):
            return self._cast(parameter)
        if self._leaves is None:  # the caller's own backward pass has to reach the parameter
            return parameter.to(self.dtype, memory_format=layout_of(parameter))
        if parameter not in self._leaves:
            self._leaves[parameter] = self._cast(parameter).detach().requires_grad_()
        return self._leaves[parameter]

    @contextmanager
    def as_leaves(self) -> Iterator[dict[Tensor, Tensor]]:
        """Let gradients end at the copies, which saves casting them back. Yields the copy of each parameter used."""
        self._leaves = {}
        try:
            yield self._leaves
        finally:
            self._leaves = None

    def packed[T](self, sources: Sequence[Tensor], settings: Hashable, pack: Callable[[], T]) -> T:
        """`pack()`, which must depend on nothing but `sources` and `settings`."""
        edition = (settings, *map(writes.edition, sources))
        if sources[0] not in self._packs or self._packs[sources[0]].edition != edition:
            self._packs.pop(sources[0], None)  # frees it before the next is made
            with outside_autograd():
                self._packs[sources[0]] = Copy(pack(), edition)
        return self._packs[sources[0]].value

    def refresh(self) -> bool:
        """Bring every cast up to date, for code that will read or write them without asking. False if all were."""
        stale = [parameter for parameter, copy in self._casts.items() if copy.edition != writes.edition(parameter)]
        for parameter in stale:
            self._cast(parameter)
        return bool(stale)

    def existing(self, parameter: Tensor) -> Tensor | None:
        return self._casts[parameter].value if parameter in self._casts else None

    def updated_together(self, parameters: Iterable[Tensor]) -> None:
        """The optimiser has written these parameters, and their casts with them."""
        for parameter in parameters:
            writes.note_write(parameter)
            if (copy := self._casts.get(parameter)) is not None:
                copy.edition = writes.edition(parameter)

    def expire(self) -> None:
        """Copy every weight again before its next use."""
        self._packs.clear()
        for copy in self._casts.values():
            copy.edition = None

    def _cast(self, parameter: Tensor) -> Tensor:
        layout, copy = layout_of(parameter), self._casts.get(parameter)
        if copy is None and parameter.dtype == self.dtype and parameter.is_contiguous(memory_format=layout):
            return parameter.detach()
        edition = writes.edition(parameter)
        if copy is None or copy.edition != edition:
            with outside_autograd():
                if copy is None or (copy.value.shape, copy.value.device) != (parameter.shape, parameter.device):
                    copy = Copy(torch.empty_like(parameter, dtype=self.dtype, memory_format=layout), None, copy)
                copy.value.copy_(parameter)  # in place, since CUDA graphs hold its address
            copy.edition = edition
            self._casts[parameter] = copy
        return copy.value


def layout_of(parameter: Tensor) -> torch.memory_format:
    return torch.channels_last if parameter.dim() == 4 else torch.contiguous_format


@contextmanager
def outside_autograd() -> Iterator[None]:
    """What is made in inference mode could not be updated, or trained with, later."""
    with torch.inference_mode(False), torch.no_grad():
        yield
