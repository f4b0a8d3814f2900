"""How a model runs, as opposed to what it computes: device, precision, working weights and CUDA graphs."""

import platform
import re
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import torch
from torch import nn

from .graphs import Graphs, fingerprint
from .weights import WorkingWeights

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Runtime:
    """A model's private machinery. Set `precision` or `graphs.enabled` at any time."""

    def __init__(self, precision: str = "auto"):
        if precision not in PRECISIONS:
            raise ValueError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
        self.precision = precision
        self.weights = WorkingWeights()
        self.graphs = Graphs()
        self.lock = threading.RLock()  # the working weights and a graph's buffers serve one call at a time

    def __reduce__(self) -> tuple[Any, ...]:
        return Runtime, (self.precision,)  # a copy of the model builds its own caches

    def dtype(self, device: torch.device) -> torch.dtype:
        return DTYPES.get(self.precision) or fastest_dtype(device)

    def refresh(self, net: nn.Module) -> Hashable:
        """Catch up with any change to the model, and return its settings, which a CUDA graph would bake in."""
        modules = list(net.modules())
        device = next(net.parameters()).device
        if self.precision == "int8" and (device.type != "cpu" or platform.machine() not in ("x86_64", "AMD64")):
            raise ValueError(f"precision int8 needs an x86-64 CPU, not {device} on {platform.machine()}")
        if self.weights.follow(modules, self.dtype(device), int8=self.precision == "int8"):
            self.graphs.clear()
        return fingerprint(*(module for module in modules if not type(module).__module__.startswith("torch")))

    @contextmanager
    def autocast(self, device: torch.device) -> Iterator[None]:
        """Run convolutions and matrix products in the model's precision."""
        if torch.is_grad_enabled() and not self.weights.active:
            self.weights.expire()  # the caller's own optimiser may now write where no version counter sees it
        dtype = self.dtype(device)
        if dtype == torch.float32:
            with without_tf32(device):
                yield
        else:
            with torch.autocast(device.type, dtype, cache_enabled=False):
                yield


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """cuDNN would otherwise round float32 convolutions to 10 bits."""
    if device.type != "cuda":
        yield
        return
    convolutions = cast(Any, torch.backends.cudnn).conv
    previous, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = previous


@cache
def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32  # emulated bf16 is slower than fp32


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, checked; "auto" is a GPU where there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise ValueError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"there is no device {device}: PyTorch finds {torch.cuda.device_count()} CUDA GPUs here")
    return device
