"""The fastest back end for a device and a precision, out of the operations that prove themselves there."""

import logging
import platform
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import torch

from . import cpu, cpu_align, cpu_linear, cudnn, int8, onednn, sparse, winograd
from .backend import PORTABLE, Backend
from .failures import first_line
from .proofs import prove

log = logging.getLogger("frcnn")


class Candidate(NamedTuple):
    library: str
    operation: str  # a field of `Backend`
    function: Callable[..., Any]


class Check(NamedTuple):
    library: str
    operation: str
    problem: str | None


@dataclass(frozen=True)
class Choice:
    backend: Backend = PORTABLE
    libraries: Mapping[str, str] = field(default_factory=dict)  # of the operations that are not the portable ones
    checks: tuple[Check, ...] = ()


@cache
def fastest(device: torch.device, dtype: torch.dtype, quantised: bool = False) -> Choice:
    """What raises, or differs from its portable twin, is left out alone."""
    if quantised and (device.type != "cpu" or platform.machine() not in ("x86_64", "AMD64")):
        raise ValueError(f"precision int8 needs an x86-64 CPU, not {device} on {platform.machine()}")
    backend, libraries, checks = PORTABLE, {}, []
    for library, operation, function in candidates(device, dtype, quantised):
        changes: dict[str, Any] = {operation: function}
        problem = prove(operation, replace(PORTABLE, **changes), device, dtype, coarse=library == "int8")
        checks.append(Check(library, operation, problem))
        if problem is None:
            backend, libraries[operation] = replace(backend, **changes), library
        else:
            log.warning(f"the {library} {operation} is not used on {device}, since it {problem}")
    return Choice(backend, libraries, tuple(checks))


def candidates(device: torch.device, dtype: torch.dtype, quantised: bool) -> Iterator[Candidate]:
    if device.type == "cuda":
        yield from triton_kernels()
        if torch.version.cuda and torch.backends.cudnn.is_available():
            yield from offered("cuDNN", cudnn.conv)
    elif device.type == "cpu":
        yield from offered("vectorised", cpu.top_scores, cpu.max_pool, cpu.overlapping_max_pool, cpu.roi_pool)
        yield from offered("vectorised", cpu_align.roi_align, sparse.sparse_gradients)
        yield from offered("recycling", cpu_linear.linear)
        if quantised:
            yield from offered("int8", int8.pack_conv, int8.pack_linear)
        if not onednn.supports(dtype):
            return
        if quantised:
            yield from offered("oneDNN", onednn.conv)
        elif dtype == torch.float32:
            yield from offered("Winograd", winograd.conv, winograd.conv_gradients, winograd.pack_conv)
            yield from offered("oneDNN", onednn.pack_linear)
        else:
            yield from offered("oneDNN", onednn.conv, onednn.pack_conv, onednn.pack_linear)


def triton_kernels() -> list[Candidate]:
    try:
        if not torch.version.cuda:
            raise ImportError("they are written for NVIDIA's GPUs")
        from . import kernels
    except Exception as error:  # a Triton that does not suit this torch fails in many ways
        log.warning(f"running without Triton's kernels and CUDA graphs, which is slower: {first_line(error)}")
        return []
    return offered("Triton", *(getattr(kernels, name) for name in kernels.__all__))


def offered(library: str, *functions: Callable[..., Any]) -> list[Candidate]:
    return [Candidate(library, function.__name__, function) for function in functions]
