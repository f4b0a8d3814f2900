"""Working copies of the weights, in the precision and layout that run fastest. The parameters stay fp32."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .int8 import Int8Weight, worth_quantising

PLAIN_DATA: Any = Tensor.data


class WatchedParameter(nn.Parameter):
    """A write through a plain parameter's `.data` leaves no trace, and its working copy would go stale."""

    data = property(Tensor.detach, PLAIN_DATA.__set__)


@dataclass
class Weight:
    parameter: nn.Parameter
    working: Any  # a tensor, which shares the parameter's memory where nothing differs, or an Int8Weight
    owners: list[tuple[nn.Module, str]]
    version: int | None = None  # of the parameter, when it was last copied

    def __post_init__(self) -> None:
        self.master: Tensor = PLAIN_DATA.__get__(self.parameter)  # for the optimiser, which updates the copy too
        if type(self.parameter) is nn.Parameter:
            self.parameter.__class__ = WatchedParameter


class WorkingWeights:
    """Casting 137M weights in every call would cost as much as the prediction itself."""

    def __init__(self) -> None:
        self.entries: list[Weight] = []
        self.active = False
        self._structure: Hashable = None

    @property
    def trainable(self) -> list[Weight]:
        return [entry for entry in self.entries if entry.parameter.requires_grad]

    def follow(self, modules: Sequence[nn.Module], dtype: torch.dtype, int8: bool = False) -> bool:
        """Bring the copies up to date. True if they, or the parameters, now lie elsewhere in memory."""
        slots = [(module, name, p) for module in modules for name, p in module._parameters.items() if p is not None]
        structure = (dtype, int8, tuple((id(p), p.data_ptr(), p.requires_grad) for _, _, p in slots))
        moved = structure != self._structure
        if moved:
            entries: dict[int, Weight] = {}
            for module, name, parameter in slots:
                entries.setdefault(id(parameter), Weight(parameter, None, [])).owners.append((module, name))
            self.entries, self._structure = list(entries.values()), structure
        for entry in self.entries:
            version = 0 if entry.parameter.is_inference() else entry.parameter._version
            if version != entry.version:
                entry.working, entry.version = working_copy(entry, dtype, int8), version
        return moved

    def expire(self) -> None:
        """Copy every weight again before its next use."""
        for entry in self.entries:
            entry.version = None

    @contextmanager
    def in_use(self) -> Iterator[list[Tensor]]:
        """Put the copies in the parameters' places. Yields the trainable ones, as the leaves of a backward pass."""
        leaves = []
        try:
            self.active = True
            for entry in self.entries:
                working = entry.working
                if torch.is_grad_enabled() and entry.parameter.requires_grad:
                    working = working.detach().requires_grad_()
                    leaves.append(working)
                for module, name in entry.owners:
                    module._parameters[name] = working
            yield leaves
        finally:
            self.active = False
            for entry in self.entries:
                for module, name in entry.owners:
                    module._parameters[name] = entry.parameter


def working_copy(entry: Weight, dtype: torch.dtype, int8: bool) -> Any:
    module, name = entry.owners[0]
    value = entry.master
    if int8 and name == "weight" and worth_quantising(module):
        return Int8Weight(value, module, dtype)
    if not isinstance(module, nn.Conv2d | nn.Linear):
        return value
    if entry.working is not None:
        return entry.working.copy_(value)  # in place, since CUDA graphs hold its address
    return value.to(dtype, memory_format=torch.channels_last if value.dim() == 4 else torch.contiguous_format)
