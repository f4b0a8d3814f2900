"""Convolutions fused with their ReLUs, which keep a batch's padding at zero."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import cpu_memory
from .backends import backend
from .int8 import Int8Weight


def max_pool(x: Tensor) -> Tensor:
    """2 x 2 max pooling. Without a gradient to route, it records no indices."""
    return F.max_pool2d(x, 2) if x.requires_grad or torch.compiler.is_exporting() else backend(x).max_pool(x)


def convs_then_pool(x: Tensor, convs: Sequence[nn.Conv2d], sizes: Tensor | None) -> Tensor:
    """One block of VGG: 3x3 convolutions with their ReLUs, then a 2x2 max pool."""

    def block(x: Tensor, sizes: Tensor | None) -> Tensor:
        for conv in convs:
            if sizes is not None and conv is convs[-1]:
                sizes = sizes // 2 * 2  # alone, an image would lose its odd last row to the pool
            x = conv_relu(x, conv, sizes=sizes)
        return max_pool(x)

    return cpu_memory.in_bands(block, x, sizes, convs)


def zero_padding(x: Tensor, sizes: Tensor | None) -> Tensor:
    """Zero (N, C, H, W) maps beyond their (N, 2) sizes, in place: what a convolution sees past a lone image."""
    if sizes is None or torch.compiler.is_exporting():  # an exported graph takes one image
        return x
    return ZeroPadding.apply(x, sizes)


def conv_relu(
    x: Tensor,
    conv: nn.Conv2d,
    *,
    folded: tuple[Tensor, Tensor] | None = None,
    residual: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    """`zero_padding(relu(conv(x) + residual), sizes)` in one pass. `folded` replaces the layer's weight and bias."""
    weight, bias = folded or (conv.weight, conv.bias)
    if isinstance(weight, Int8Weight):
        return zero_padding(weight(x, bias, "relu"), sizes)
    geometry = (list(conv.stride), list(conv.padding), list(conv.dilation), conv.groups)
    if torch.compiler.is_exporting():
        return unfused_conv_relu(x, weight, bias, residual, geometry)
    device = x.device.type
    autocast = device != "meta" and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if autocast else weight.dtype
    x, weight = (tensor.to(dtype).contiguous(memory_format=torch.channels_last) for tensor in (x, weight))
    bias = weight.new_zeros(len(weight)) if bias is None else bias.to(dtype)
    if x.is_cuda and x.shape[1] == 3:  # tensor cores take channels in eights
        x, weight = (F.pad(tensor.permute(0, 2, 3, 1), (0, 5)).permute(0, 3, 1, 2) for tensor in (x, weight))
    return ConvReLU.apply(x, weight, bias, residual, sizes, geometry)


class ConvReLU(torch.autograd.Function):
    """The libraries' fused convolutions have no backward pass of their own."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, sizes: Tensor | None, geometry: Any
    ) -> Tensor:
        y = fused_conv_relu(x, weight, bias, residual, geometry)
        if sizes is not None:
            backend(y).zero_padding_(y, sizes)
        ctx.save_for_backward(x, weight, y)
        ctx.geometry = geometry
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, y, 0)  # y is zero in the padding, so this masks that too
        stride, padding, dilation, groups = ctx.geometry
        grads = torch.ops.aten.convolution_backward(
            grad, x, weight, [len(weight)], stride, padding, dilation, False, [0, 0], groups, ctx.needs_input_grad[:3]
        )
        return *grads, grad if ctx.needs_input_grad[3] else None, None, None


class ZeroPadding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sizes: Tensor) -> Tensor:
        backend(x).zero_padding_(x, sizes)
        ctx.mark_dirty(x)
        ctx.sizes = sizes
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return zero_padding(grad.clone(memory_format=torch.channels_last), ctx.sizes), None


def fused_conv_relu(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, geometry: Any) -> Tensor:
    stride, padding, dilation, groups = geometry
    if x.is_cuda and torch.backends.cudnn.enabled and torch.version.cuda:
        if residual is None:
            return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
        return torch.cudnn_convolution_add_relu(x, weight, residual, 1, bias, *geometry)
    if cpu_memory.suits_onednn(x):
        fused, geometry = torch.ops.mkldnn._convolution_pointwise, (padding, stride, dilation, groups)
        if residual is None:
            return fused(x, weight, bias, *geometry, "relu", [], "")
        return fused.binary(x, residual, weight, bias, *geometry, "add", 1.0, "relu", [], "")
    return unfused_conv_relu(x, weight, bias, residual, geometry)


def unfused_conv_relu(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, geometry: Any) -> Tensor:
    y = F.conv2d(x, weight, bias, *geometry)
    return (y if residual is None else y.add_(residual)).relu_()
