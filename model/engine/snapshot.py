"""Whether anything has changed that a CUDA graph has baked in: a number, a flag, a layer, a hook or an address.

Rather than know which attributes matter, a snapshot holds every value that can be reached. Checking it compares
identities, at the speed of C, and looks closer only at what has been replaced.
"""

import enum
import inspect
import numbers
import operator
import os
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import chain, compress, count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import ops

MOST_VALUES = 100_000  # past this, as with a sampler that holds a data set, checking would cost more than a graph saves
SCALARS = (numbers.Number, np.generic, str, bytes, type(None), enum.Enum, os.PathLike, torch.dtype, torch.device)
OURS = __name__.removesuffix("engine.snapshot")
KNOWN_PACKAGES = (OURS, "torch.nn.", "torchvision.")


class Snapshot:
    """`recordable` is false if the roots hold Python that must run in every call, or state that cannot be seen."""

    def __init__(self, roots: Sequence[object], device: torch.device):
        self.recordable = True
        self._device = device
        self._collections: list[Collection[object]] = []  # live views
        self._instances: list[object] = []
        self._arrays: list[Tensor | np.ndarray] = []
        self._walk(roots)
        self._values, self._places = self._current_values(roots), self._current_places()
        # A graph may be replayed before it is known to be stale, so what it reads has to stay allocated.
        self._memory = [array.untyped_storage() for array in self._arrays if isinstance(array, Tensor)]

    def holds(self, roots: Sequence[object]) -> bool:
        values = self._current_values(roots)
        if len(values) != len(self._values):
            return False
        replaced = compress(count(), map(operator.is_not, values, self._values))
        same = all(is_same_scalar(values[index], self._values[index]) for index in replaced)
        return same and self._current_places() == self._places

    def _current_values(self, roots: Sequence[object]) -> list[object]:
        sizes, classes = map(len, self._collections), map(type, self._instances)
        return [*roots, *chain.from_iterable(self._collections), *sizes, *classes, ops.has_global_hooks()]

    def _current_places(self) -> list[Hashable]:
        return [self._place(array) for array in self._arrays]

    def _place(self, array: Tensor | np.ndarray) -> Hashable:
        """A graph reads a tensor on its device afresh, from the same address. Any other, it takes by value."""
        if isinstance(array, np.ndarray):
            return array.tobytes()
        if array.device != self._device:
            return tuple(array.flatten().tolist())
        address = torch._C._data_address(array), array.storage_offset()  # type: ignore[attr-defined]
        return address, array.shape, array.stride(), array.requires_grad, bool(array._backward_hooks)

    def _walk(self, roots: Sequence[object]) -> None:
        pending, seen = list(roots), set()
        while pending:
            item = pending.pop()
            if not isinstance(item, SCALARS) and id(item) not in seen:
                seen.add(id(item))
                pending += self._inside(item)
            if len(seen) + len(pending) > MOST_VALUES:
                self.recordable = False
                return

    def _inside(self, item: Any) -> Iterator[object]:
        if isinstance(item, Tensor) and (item._backward_hooks or not ops.is_ordinary(item)):
            self.recordable = False
        elif isinstance(item, Tensor | np.ndarray):
            self._arrays.append(item)
        elif isinstance(item, Mapping):
            self._collections += [item.keys(), item.values()] if item else [item]
            yield from item.values()
        elif isinstance(item, tuple | frozenset):
            yield from item
        elif isinstance(item, list | set):
            self._collections.append(item)
            yield from item
        elif isinstance(item, type):
            self.recordable &= not issubclass(item, nn.Module) or is_known(item)
            for kind in item.__mro__[:-1]:
                if not kind.__module__.startswith("torch."):  # a threshold may be a class's attribute
                    self._collections.append(vars(kind).values())
                    yield from (value for name, value in vars(kind).items() if is_setting(name, value))
        elif hasattr(item, "__dict__") and (isinstance(item, nn.Module) or not is_code(item)):
            self._instances.append(item)
            self.recordable &= not (isinstance(item, nn.Module) and ops.is_hooked(item))
            yield from (vars(item), type(item))
        else:
            self.recordable &= (getattr(item, "__module__", None) or "").startswith("torch")


def is_known(kind: type) -> bool:
    """Another's `forward` may count its calls, read a global or draw from Python's random numbers."""
    others = [base for base in kind.__mro__[:-1] if not base.__module__.startswith(KNOWN_PACKAGES)]
    return not any(
        is_code(value) for base in others for name, value in vars(base).items() if name not in ("__init__", "__repr__")
    )


def is_code(item: object) -> bool:
    return inspect.isroutine(item) or inspect.ismodule(item) or isinstance(item, property) or hasattr(item, "func")


def is_setting(name: str, value: object) -> bool:
    return not (name.startswith(("__", "_abc")) or is_code(value))


def is_same_scalar(new: object, old: object) -> bool:
    return isinstance(new, SCALARS) and isinstance(old, SCALARS) and bool(new == old)


def parts_of(net: nn.Module) -> list[object]:
    """The roots for a model. They leave out the model itself, whose runtime holds the snapshot."""
    own = [value for name, value in vars(net).items() if name not in ("runtime", "trained_on")]
    return [type(net), *own]
