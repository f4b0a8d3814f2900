"""8-bit prediction on the CPU, through PyTorch's oneDNN operators.

Weights have a scale per output channel. Activations are scaled by their own range as they arrive, so nothing is
calibrated. The layers that read the pixels or write logits and offsets are left out: they are cheap, and sensitive.
So are those with a norm, as a ResNet's are: quantising them too cost a point of mAP on BCCD.
"""

import torch
from torch import Tensor

from .backend import PackedLayer
from .portable import Geometry

CHUNK = 1 << 19  # elements that stay in the cache between the steps of quantising


def pack_conv(
    weight: Tensor, bias: Tensor | None, geometry: Geometry, dtype: torch.dtype, has_norm: bool
) -> PackedLayer | None:
    if has_norm or weight.shape[1] < 16 or weight.shape[2:] != (3, 3):
        return None
    quantised, scale, zero = quantise_weight(weight)
    packed = torch.ops.onednn.qconv_prepack(quantised, scale, 1.0, 0, *geometry, None)
    weights = (packed, scale, zero, None if bias is None else bias.clone())

    def layer(x: Tensor, relu: bool) -> Tensor:
        pixels, step, x_zero = quantise(x.permute(0, 2, 3, 1))
        output = (1.0, 0, dtype, "relu" if relu else "none", (), "")
        return torch.ops.onednn.qconv_pointwise(pixels.permute(0, 3, 1, 2), step, x_zero, *weights, *geometry, *output)

    return layer


def pack_linear(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> PackedLayer | None:
    if min(weight.shape) < 1024:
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


def quantise(x: Tensor) -> tuple[Tensor, float, int]:
    """`x` as uint8, with the size of one step and the value that stands for zero."""
    values = x.reshape(-1)
    least, most = torch.aminmax(values)
    low, high = min(least.item(), 0), max(most.item(), 0)
    # Without VNNI, oneDNN adds pairs of products in 16 bits, which a full byte can overflow.
    levels = 254 if torch.cpu._is_vnni_supported() else 126
    step = max(high - low, 1e-12) / levels
    zero = round(-low / step)
    quantised = torch.empty(values.shape, dtype=torch.uint8)
    for source, target in zip(values.split(CHUNK), quantised.split(CHUNK), strict=True):
        target.copy_(source.to(torch.float32, copy=True).mul_(1 / step).add_(zero + 0.5))
    return quantised.view(x.shape), step, zero
