"""Convolutions and linear layers on a CPU, through the oneDNN that PyTorch ships with."""

from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor

from .backend import PackedConv, PackedLinear
from .portable import Geometry

KEPT_SHAPES = 1024


def supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def conv(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, geometry: Geometry, relu: bool) -> Tensor:
    fused = torch.ops.mkldnn._convolution_pointwise
    if residual is None:
        return fused(x, weight, bias, *window_of(geometry), "relu" if relu else "none", [], "")
    return fused.binary(x, residual, weight, bias, *window_of(geometry), "add", 1.0, "relu" if relu else None, [], "")


def pack_conv(weight: Tensor, bias: Tensor | None, geometry: Geometry, dtype: torch.dtype) -> PackedConv:
    """The weight in oneDNN's own layout, into which it would otherwise be copied in every call."""
    shift = weight.new_zeros(len(weight), dtype=dtype) if bias is None else bias.to(dtype, copy=True)
    weight = weight.to(dtype, memory_format=torch.channels_last, copy=True)
    packed = for_each_shape(partial(torch.ops.mkldnn._reorder_convolution_weight, weight, *window_of(geometry)))

    def layer(x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        return conv(
            x.to(dtype).contiguous(memory_format=torch.channels_last), packed(x.shape), shift, residual, geometry, relu
        )

    return layer


def window_of(geometry: Geometry) -> tuple[object, ...]:
    return geometry.padding, geometry.stride, geometry.dilation, geometry.groups


def for_each_shape(pack: Callable[[torch.Size], Tensor]) -> Callable[[torch.Size], Tensor]:
    """oneDNN wants one of a few layouts, by the input's shape, and converts between them slower than it convolves."""
    by_layout: dict[bytes, Tensor] = {}

    @lru_cache(KEPT_SHAPES)
    def packed(shape: torch.Size) -> Tensor:
        weight = pack(shape)
        return by_layout.setdefault(torch.ops.mkldnn._get_mkldnn_serialized_md(weight).numpy().tobytes(), weight)

    return packed


def pack_linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> PackedLinear:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype, copy=True), 300)
    bias = None if bias is None else bias.to(dtype, copy=True)

    def layer(x: Tensor, relu: bool) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.to(dtype), packed, bias, "relu" if relu else "none", [], "")

    return layer
