"""A model's private machinery: its precision, its back end, the copies of its weights and its CUDA graphs."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import ops
from ..padding import round_up
from .devices import fastest_dtype
from .graphs import ModelGraphs

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
PRECISIONS = ("auto", *DTYPES, "int8")
MIN_SIDE = 16  # a thinner image is padded, so that its feature map has a cell


class Runtime:
    """Set `precision`, `plain` or `graphs.enabled` at any time.

    `plain` runs ordinary PyTorch modules and torchvision's operators: no graphs, kernels, fusion or weight copies.
    """

    def __init__(self, precision: str = "auto", plain: bool = False):
        self.lock = threading.RLock()  # the copies and a graph's buffers serve one call at a time
        self.graphs = ModelGraphs()
        self._plain = plain
        self.precision = precision

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.precision, self.plain)  # a copy of the model builds its own caches

    @property
    def precision(self) -> str:
        return self._precision

    @precision.setter
    def precision(self, precision: str) -> None:
        if precision not in PRECISIONS:
            raise ValueError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
        with self.lock:
            self._precision = precision
            self.reset()

    @property
    def plain(self) -> bool:
        return self._plain

    @plain.setter
    def plain(self, plain: bool) -> None:
        with self.lock:
            self._plain = bool(plain)
            self.reset()

    def reset(self) -> None:
        """Let go of everything that was made for one device and precision."""
        self.graphs.reset()
        self.weights = ops.WeightCopies()
        self.most_pixels = math.inf  # in one batch of a prediction; lowered when memory runs out

    def dtype(self, device: torch.device) -> torch.dtype:
        return DTYPES.get(self.precision) or fastest_dtype(device)

    def choice(self, device: torch.device) -> ops.Choice:
        return ops.Choice() if self.plain else ops.fastest(device, self.dtype(device), self.precision == "int8")

    def execution(self, device: torch.device) -> ops.Execution:
        if self.plain:
            return ops.Execution(ops.PORTABLE)
        self.weights.dtype = self.dtype(device)
        return ops.Execution(self.choice(device).backend, self.weights)

    @contextmanager
    def using_backend(self, device: torch.device) -> Iterator[None]:
        """What a backward pass and an update need of `running`."""
        with self.lock, ops.using(self.execution(device)), ops.without_tf32(device, self.dtype(device)):
            yield

    @contextmanager
    def running(self, device: torch.device) -> Iterator[None]:
        dtype, mixed = self.dtype(device), torch.amp.is_autocast_available(device.type)
        # Autocast is for the layers that are called as modules; fused ones have their copies.
        autocast = torch.autocast(device.type, dtype, dtype != torch.float32, False) if mixed else nullcontext()
        with nullcontext() if torch.compiler.is_dynamo_compiling() else self.using_backend(device), autocast:
            yield

    def can_record(self, device: torch.device, needs: Sequence[str]) -> bool:
        fast = self.choice(device).libraries
        return self.graphs.enabled and all(operation in fast for operation in needs) and self.graphs.exist_on(device)

    def describe(self, device: torch.device, with_graphs: bool) -> str:
        libraries = self.choice(device).libraries
        operations = defaultdict(list)
        for operation, library in libraries.items():
            operations[library].append(operation)
        paths = [f"{library} ({', '.join(names)})" for library, names in operations.items()]
        paths += ["CUDA graphs"] if with_graphs else []
        precision = next(name for name, dtype in DTYPES.items() if dtype == self.dtype(device))
        precision = "int8" if "int8" in operations else precision
        return f"on {device} in {precision}, with {', '.join(paths) or 'plain PyTorch'}"

    def pad(self, x: Tensor, step: int) -> Tensor:
        height, width = canvas_size(x.shape[2:], step)
        return x if x.shape[2:] == (height, width) else F.pad(x, (0, width - x.shape[3], 0, height - x.shape[2]))


def canvas_size(size: Sequence[int], step: int) -> tuple[int, int]:
    height, width = (max(round_up(side, step), MIN_SIDE) for side in size)
    return height, width
