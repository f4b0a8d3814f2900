"""Convolutions and linear layers, fused with what follows them where nobody could tell the difference.

Only a layer of exactly the known class, with no hook, is fused. Any other is called as the module that it is.
"""

from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from .backend import Backend, PackedConv, current
from .conv_gradient import FusedConv
from .copies import WeightCopies
from .masks import masked, zero_padding
from .pieces import learns
from .portable import Geometry
from .writes import is_ordinary

RELU = nn.ReLU()


class FrozenNorm(nn.Module):
    """Batch norm with fixed statistics: a scale and a shift, which fold into the convolution before it."""

    scale: Tensor
    shift: Tensor

    def __init__(self, channels: int):
        super().__init__()
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("shift", torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.scale[:, None, None] + self.shift[:, None, None]).to(x.dtype)


def conv_relu(x: Tensor, conv: nn.Module, sizes: Tensor | None = None) -> Tensor:
    """`relu(conv(x))`, zeroed beyond the (N, 2) `sizes`."""
    return convolve(x, conv, activation=RELU, sizes=sizes)


def convolve(
    x: Tensor,
    conv: nn.Module,
    norm: nn.Module | None = None,
    activation: nn.Module | None = None,
    *,
    residual: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    """`activation(norm(conv(x)) + residual)`, zeroed beyond the (N, 2) `sizes`."""
    foldable = norm is None or is_fusable(norm, FrozenNorm)
    if is_fusable_conv(conv, x) and foldable and (activation is None or is_fusable(activation, nn.ReLU)):
        return fused_conv(x, conv, norm, activation is not None, residual, sizes)
    x = conv(x)
    x = x if norm is None else norm(x)
    x = x if residual is None else x + residual
    x = x if activation is None else activation(x)
    return masked(x, sizes)


def fused_conv(
    x: Tensor, conv: nn.Conv2d, norm: Any, relu: bool, residual: Tensor | None, sizes: Tensor | None
) -> Tensor:
    residual = None if residual is None else residual.to(fast_path()[1].dtype, memory_format=torch.channels_last)
    if packed := packed_conv(conv, norm):
        return zero_padding(packed(x, residual, relu), sizes)
    x, weight, bias = operands(x, conv, norm)
    y = FusedConv.apply(
        x, weight, bias, residual, sizes if relu else None, geometry_of(conv), current().backend, relu, False
    )
    return y if relu else zero_padding(y, sizes)


def fused_conv_then_pool(x: Tensor, conv: nn.Conv2d, sizes: Tensor | None) -> Tensor:
    """A convolution, its ReLU and a 2x2 max pool."""
    sizes = None if sizes is None else sizes // 2 * 2  # alone, an image would lose its odd last row to the pool
    if learns(x, [conv]):
        return FusedConv.apply(*operands(x, conv, None), None, sizes, geometry_of(conv), current().backend, True, True)
    return current().backend.max_pool(fused_conv(x, conv, None, True, None, sizes))


def packed_conv(conv: nn.Conv2d, norm: FrozenNorm | None) -> PackedConv | None:
    backend, copies = fast_path()
    if (pack := backend.pack_conv) is None or torch.is_grad_enabled():
        return None
    geometry, sources = geometry_of(conv), [*conv.parameters(), *(norm.buffers() if norm else [])]

    def make() -> PackedConv | None:
        weight, bias = folded(conv.weight, conv.bias, norm)
        return pack(weight, bias, geometry, copies.dtype)

    return copies.packed(sources, geometry, make)


def operands(x: Tensor, conv: nn.Conv2d, norm: FrozenNorm | None) -> tuple[Tensor, Tensor, Tensor]:
    """The input, the weight and the bias, in the working type and layout."""
    _, copies = fast_path()
    weight, bias = folded(copies.working(conv.weight), None if conv.bias is None else copies.working(conv.bias), norm)
    x, weight = (tensor.to(copies.dtype).contiguous(memory_format=torch.channels_last) for tensor in (x, weight))
    return x, weight, weight.new_zeros(len(weight)) if bias is None else bias.to(copies.dtype)


def folded(weight: Tensor, bias: Tensor | None, norm: FrozenNorm | None) -> tuple[Tensor, Tensor | None]:
    if norm is None:
        return weight, bias
    scale = norm.scale.to(weight.dtype)  # a product of two types would copy the weight twice, each way
    return weight * scale[:, None, None, None], norm.shift if bias is None else bias * norm.scale + norm.shift


def geometry_of(conv: nn.Conv2d) -> Geometry:
    return Geometry(tuple(conv.stride), tuple(map(int, conv.padding)), tuple(conv.dilation), conv.groups)


def fused_linear(x: Tensor, layer: nn.Linear, relu: bool) -> Tensor:
    backend, copies = fast_path()
    if (pack := backend.pack_linear) and not torch.is_grad_enabled():
        sources = list(layer.parameters())
        packed = copies.packed(sources, None, lambda: pack(layer.weight, layer.bias, copies.dtype))
        if packed is not None:
            return packed(x, relu)
    bias = None if layer.bias is None else copies.working(layer.bias)
    y = backend.linear(x.to(copies.dtype), copies.working(layer.weight), bias)
    return y.relu_() if relu else y


def fast_path() -> tuple[Backend, WeightCopies]:
    execution = current()
    assert execution.copies is not None
    return execution.backend, execution.copies


def is_fusable_conv(layer: nn.Module | None, x: Tensor) -> TypeGuard[nn.Conv2d]:
    if not is_fusable(layer, nn.Conv2d):
        return False
    return x.dim() == 4 and layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def is_fusable[Layer: nn.Module](layer: nn.Module | None, kind: type[Layer]) -> TypeGuard[Layer]:
    if current().copies is None or layer is None or type(layer) is not kind or is_hooked(layer):
        return False
    # A plain tensor in a parameter's place is somebody's computation, and a hook on one awaits its own gradient.
    if "weight" in vars(layer) or vars(layer).get("bias") is not None:
        return False
    parameters = [parameter for parameter in layer._parameters.values() if parameter is not None]
    ordinary = all(isinstance(p, nn.Parameter) and is_ordinary(p) for p in parameters)
    return ordinary and all(p.dtype == torch.float32 and not p._backward_hooks for p in parameters)


def is_hooked(module: nn.Module) -> bool:
    """Whether calling the module would do more than run its class's `forward`."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module._compiled_call_impl
        or "forward" in vars(module)
        or has_global_hooks()
    )


def has_global_hooks() -> bool:
    return bool(torch.nn.modules.module._has_any_global_hook())
