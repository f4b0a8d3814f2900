"""Convolutions and linear layers on a CPU, through the oneDNN that PyTorch ships with."""

import weakref
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import PackedLayer
from .portable import Geometry

_spare_memory: weakref.WeakKeyDictionary[torch.UntypedStorage, list[Tensor]] = weakref.WeakKeyDictionary()


def supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def conv_relu(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, geometry: Geometry) -> Tensor:
    fused = torch.ops.mkldnn._convolution_pointwise
    window = (geometry.padding, geometry.stride, geometry.dilation, geometry.groups)
    if residual is None:
        return fused(x, weight, bias, *window, "relu", [], "")
    return fused.binary(x, residual, weight, bias, *window, "add", 1.0, "relu", [], "")


def pack_linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> PackedLayer:
    """The weight in oneDNN's own layout, into which it would otherwise be copied in every call."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype, copy=True), 300)
    bias = None if bias is None else bias.to(dtype, copy=True)

    def layer(x: Tensor, relu: bool) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.to(dtype), packed, bias, "relu" if relu else "none", [], "")

    return layer


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not (weight.requires_grad and weight.is_leaf):
        return F.linear(x, weight, bias)
    return RecyclingLinear.apply(x, weight, bias, _spare_memory.setdefault(weight.untyped_storage(), []))


class RecyclingLinear(torch.autograd.Function):
    """Writes the weight's gradient into the memory of an earlier one that nothing refers to any more.

    Faulting in new pages for fc6's gradient takes longer than computing it.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, spare: list[Tensor]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.spare = spare
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        grad = grad.to(weight.dtype)
        # `out=` cannot be differentiated, as a gradient of the gradient would need.
        memory = None if torch.is_grad_enabled() else borrow(ctx.spare, weight)
        weight_grad = torch.mm(grad.t(), x, out=memory)
        return grad @ weight, weight_grad, grad.sum(0) if ctx.needs_input_grad[2] else None, None


def borrow(spare: list[Tensor], like: Tensor) -> Tensor:
    """A tensor whose memory returns to `spare` once the last view of it has gone."""
    memory = spare.pop() if spare else None
    if memory is None or len(memory) != like.nbytes:
        memory = torch.empty(like.nbytes, dtype=torch.uint8)
    lent = memory.numpy()  # lives exactly as long as any tensor on this memory
    weakref.finalize(lent, spare.append, memory)
    return torch.from_numpy(lent).view(like.dtype).view(like.shape)
