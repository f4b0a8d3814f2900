"""8-bit prediction on the CPU, through PyTorch's oneDNN operators.

Weights have a scale per output channel. Activations are scaled by their own range as they arrive, so nothing is
calibrated and nothing saturates. The layers that read the pixels or write logits and offsets are left out: they are
cheap, and sensitive. So are those that do too little with each number to repay quantising it.
"""

import functools
import math

import torch
from torch import Tensor

from . import onednn
from .backend import PackedConv, PackedLinear
from .portable import Geometry

CHUNK = 1 << 19  # elements that stay in the cache between the steps of quantising
FEWEST_PRODUCTS = 512  # that a layer makes of each number that it reads
WHOLE = 2.0**23  # from here on, a float32 is a whole number, which its last bits hold


def pack_conv(weight: Tensor, bias: Tensor | None, geometry: Geometry, dtype: torch.dtype) -> PackedConv | None:
    if weight.shape[1] < 16 or weight[:, 0].numel() < FEWEST_PRODUCTS * math.prod(geometry.stride):
        return onednn.pack_conv(weight, bias, geometry, dtype) if onednn.supports(dtype) else None
    quantised, scale, zero = quantise_weight(weight)
    packed = onednn.for_each_shape(
        functools.partial(torch.ops.onednn.qconv_prepack, quantised, scale, 1.0, 0, *geometry)
    )
    bias = None if bias is None else bias.clone()

    def layer(x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        pixels, step, x_zero = quantise(x.permute(0, 2, 3, 1))
        weights = (packed(x.shape), scale, zero, bias)
        output = (1.0, 0, dtype, "relu" if relu and residual is None else "none", (), "")
        y = torch.ops.onednn.qconv_pointwise(pixels.permute(0, 3, 1, 2), step, x_zero, *weights, *geometry, *output)
        if residual is None:
            return y
        return y.add_(residual).relu_() if relu else y.add_(residual)

    return layer


def pack_linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> PackedLinear | None:
    if len(weight) < FEWEST_PRODUCTS or weight.shape[1] < 1024:
        return None
    quantised, scale, zero = quantise_weight(weight)
    weights = (torch.ops.onednn.qlinear_prepack(quantised, None), scale, zero, None if bias is None else bias.clone())

    def layer(x: Tensor, relu: bool) -> Tensor:
        output = (1.0, 0, dtype, "relu" if relu else "none", (), "")
        return torch.ops.onednn.qlinear_pointwise(*quantise(x), *weights, *output)

    return layer


def quantise_weight(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weight as int8, with the size of a step and the zero of each output channel."""
    rows = weight.flatten(1)
    scale = (torch.maximum(rows.amax(1), -rows.amin(1)) / 127).clamp(min=1e-12)
    quantised = (rows / scale[:, None]).round_().to(torch.int8).view(weight.shape)
    return quantised, scale, torch.zeros(len(rows), dtype=torch.int64)


@functools.cache
def levels() -> int:
    """Steps in a range of activations. Without VNNI, oneDNN adds pairs of products in 16 bits: a byte can overflow.

    It is tried, not looked up, since ONEDNN_MAX_CPU_ISA takes from oneDNN instructions that the CPU has.
    """
    weight, scale, zero = quantise_weight(torch.ones(64, 64))
    weights = (torch.ops.onednn.qlinear_prepack(weight, None), scale, zero, None)
    largest = torch.full((64, 64), 255, dtype=torch.uint8)
    sums = torch.ops.onednn.qlinear_pointwise(largest, 1 / 255, 0, *weights, 1.0, 0, torch.float32, "none", (), "")
    return 254 if sums.min() > 63 else 126


def quantise(x: Tensor) -> tuple[Tensor, float, int]:
    """`x` as uint8, with the size of one step and the value that stands for zero."""
    values = x.reshape(-1)
    least, most = torch.aminmax(values)
    low, high = min(least.item(), 0), max(most.item(), 0)
    step = max(high - low, 1e-12) / levels()
    zero = round(-low / step)
    quantised = torch.empty(values.shape, dtype=torch.uint8)
    offset, floats = torch.tensor(WHOLE + zero), torch.empty(CHUNK)
    for source, target in zip(values.split(CHUNK), quantised.split(CHUNK), strict=True):
        chunk = floats[: len(source)].copy_(source)
        # torch turns floats into bytes one at a time, but cuts integers down many at once.
        target.copy_(torch.add(offset, chunk, alpha=1 / step, out=chunk).view(torch.int32))
    return quantised.view(x.shape), step, zero
