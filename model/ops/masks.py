"""Keeping a batch's padding at zero, which is what a convolution sees past the edge of a lone image."""

from typing import Any

import torch
from torch import Tensor, nn

from .backend import Backend, current


def zero_padding(x: Tensor, sizes: Tensor | None) -> Tensor:
    """Zero (N, C, H, W) maps beyond their (N, 2) sizes, in place."""
    if sizes is None:
        return x
    if x.requires_grad and not torch.compiler.is_dynamo_compiling():  # the compiler differentiates the plain form
        return ZeroPadding.apply(x, sizes, current().backend)
    current().backend.zero_padding(x, sizes)
    return x


def masked(x: Tensor, sizes: Tensor | None) -> Tensor:
    """The same on a copy, for a tensor that a caller, a hook or a backward pass may hold."""
    return x if sizes is None else zero_padding(x.clone(memory_format=torch.channels_last), sizes)


class ZeroPadding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sizes: Tensor, backend: Backend) -> Tensor:
        backend.zero_padding(x, sizes)
        ctx.mark_dirty(x)
        ctx.sizes, ctx.backend = sizes, backend
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ZeroPadding.apply(grad.clone(memory_format=torch.channels_last), ctx.sizes, ctx.backend), None, None


def sizes_after_window(layer: nn.Module, sizes: Tensor) -> Tensor | None:
    """The (N, 2) sizes that images would have alone after a convolution or a pool with a square window, else None."""
    if not isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d) or isinstance(layer.padding, str):
        return None
    settings = (layer.kernel_size, layer.stride, layer.padding, getattr(layer, "dilation", 1))
    distinct = [{value} if isinstance(value, int) else set(value) for value in settings]
    if any(len(values) > 1 for values in distinct):
        return None
    kernel, stride, padding, dilation = (min(values) for values in distinct)
    lost = dilation * (kernel - 1) - 2 * padding
    if stride == 1:
        return sizes - lost if lost else sizes
    if getattr(layer, "ceil_mode", False):  # a last, partial window counts unless it begins past the image
        return torch.minimum((sizes - lost + stride - 2) // stride, (sizes + padding - 1) // stride) + 1
    return (sizes - lost - 1) // stride + 1


def sizes_after(layer: nn.Module, sizes: Tensor | None, x: Tensor, y: Tensor) -> Tensor | None:
    """How much of `y = layer(x)` each image fills. In a layer of unknown geometry, padding shrinks as the map does."""
    if sizes is None or y.dim() != 4:
        return None
    if (known := sizes_after_window(layer, sizes)) is not None:
        return known
    if y.shape[2:] == x.shape[2:]:
        return sizes
    axes = zip(sizes.unbind(1), x.shape[2:], y.shape[2:], strict=True)
    return torch.stack([after - (before - size) * after // before for size, before, after in axes], 1)
