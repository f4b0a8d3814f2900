"""Convolutions and linear layers on a CPU, through the oneDNN that PyTorch ships with."""

import torch
from torch import Tensor

from . import portable
from .backend import PackedLayer
from .portable import Geometry


def supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def conv(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, geometry: Geometry, relu: bool) -> Tensor:
    if not relu:
        return portable.conv(x, weight, bias, residual, geometry, relu)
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
