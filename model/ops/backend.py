"""The one interface behind `ops`, and which implementation of it the running code has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor

from . import portable
from .copies import WeightCopies
from .portable import Geometry, Gradients, Needed, SgdStep

# Layers with their weights inside. They take x, a convolution also its residual, and whether a ReLU follows.
PackedConv = Callable[[Tensor, Tensor | None, bool], Tensor]
PackedLinear = Callable[[Tensor, bool], Tensor]
SparseGradients = Callable[[Tensor, Tensor, Tensor, Geometry, Needed, Tensor | None], Gradients | None]


@dataclass(frozen=True)
class Backend:
    """Each default is the portable operation, whose signature and docstring are the contract."""

    nms: Callable[[Tensor, Tensor, float, int], Tensor] = portable.nms
    top_scores: Callable[[Tensor, int], tuple[Tensor, Tensor]] = portable.top_scores
    roi_pool: Callable[[Tensor, Tensor, Tensor, int, float], Tensor] = portable.roi_pool
    roi_align: Callable[[Sequence[Tensor], Sequence[Tensor], Tensor, Tensor, Tensor, int, int], Tensor] = (
        portable.roi_align
    )
    max_pool: Callable[[Tensor], Tensor] = portable.max_pool
    relu_pool_gradient: Callable[[Tensor, Tensor], Tensor] = portable.relu_pool_gradient
    overlapping_max_pool: Callable[[Tensor], Tensor] = portable.overlapping_max_pool
    zero_padding: Callable[[Tensor, Tensor], None] = portable.zero_padding
    conv: Callable[[Tensor, Tensor, Tensor, Tensor | None, Geometry, bool], Tensor] = portable.conv
    conv_gradients: Callable[[Tensor, Tensor, Tensor, Geometry, Needed], Gradients] = portable.conv_gradients
    linear: Callable[[Tensor, Tensor, Tensor | None], Tensor] = portable.linear
    sgd_update: Callable[[Tensor, Tensor, Tensor, Tensor | None, SgdStep], None] = portable.sgd_update
    # Tried before `conv_gradients`. It returns None for a gradient that is not sparse.
    sparse_gradients: SparseGradients | None = None
    # These rearrange a layer's fp32 weight and bias once, to predict faster. They return None for a layer to be left.
    pack_conv: Callable[[Tensor, Tensor | None, Geometry, torch.dtype], PackedConv | None] | None = None
    pack_linear: Callable[[Tensor, Tensor | None, torch.dtype], PackedLinear | None] | None = None


@dataclass(frozen=True)
class Execution:
    backend: Backend
    copies: WeightCopies | None = None  # without them, every layer is called as a module


PORTABLE = Backend()
PLAIN = Execution(PORTABLE)
_current = ContextVar("execution", default=PLAIN)


def current() -> Execution:
    # torch.compile does its own fusing, and activation checkpointing runs a layer again after `using` has ended.
    if is_under_compile() or torch._C._autograd._top_saved_tensors_default_hooks(True):
        return PLAIN
    return _current.get()


def is_under_compile() -> bool:
    """Also in the frames that the compiler gives up on, and runs as they are."""
    return torch.compiler.is_dynamo_compiling() or torch._C._dynamo.eval_frame.get_eval_frame_callback() is not None


@contextmanager
def using(execution: Execution) -> Iterator[None]:
    """For this thread alone: no module changes, so other threads see the model as it is."""
    token = _current.set(execution)
    try:
        yield
    finally:
        _current.reset(token)
