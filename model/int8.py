"""8-bit prediction on the CPU, through PyTorch's oneDNN operators.

Weights have a scale per output channel. Activations are scaled by their own range as they arrive, so nothing is
calibrated.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CHUNK = 1 << 19  # elements that stay in the cache between the steps of quantising


def worth_quantising(module: nn.Module) -> bool:
    """Leave out the layers that read the pixels or write logits and offsets: they are cheap, and sensitive."""
    if isinstance(module, nn.Conv2d):
        plain = module.groups == 1 and module.bias is not None and module.padding_mode == "zeros"
        return plain and module.in_channels >= 16 and module.kernel_size == (3, 3)
    return isinstance(module, nn.Linear) and min(module.in_features, module.out_features) >= 1024


class Int8Weight:
    """Stands in for a layer's weight, and takes over the `conv2d` or `linear` call that it is passed to."""

    requires_grad = False

    def __init__(self, weight: Tensor, module: nn.Module, dtype: torch.dtype):
        rows = weight.flatten(1)
        self.scale = (torch.maximum(rows.amax(1), -rows.amin(1)) / 127).clamp(min=1e-12)
        self.zero = torch.zeros(len(rows), dtype=torch.int64)
        self.dtype = dtype
        quantised = (rows / self.scale[:, None]).round_().to(torch.int8).view(weight.shape)
        self.geometry = None
        if isinstance(module, nn.Conv2d):
            self.geometry = (list(module.stride), list(module.padding), list(module.dilation), 1)
            self.packed = torch.ops.onednn.qconv_prepack(quantised, self.scale, 1.0, 0, *self.geometry, None)
        else:
            self.packed = torch.ops.onednn.qlinear_prepack(quantised, None)

    def __call__(self, x: Tensor, bias: Tensor | None, activation: str = "none") -> Tensor:
        weight = (self.packed, self.scale, self.zero, None if bias is None else bias.float())
        output: Any = (1.0, 0, self.dtype, activation, [], "")
        if self.geometry is None:
            return torch.ops.onednn.qlinear_pointwise(*quantise(x), *weight, *output)
        pixels, step, zero = quantise(x.permute(0, 2, 3, 1))
        return torch.ops.onednn.qconv_pointwise(
            pixels.permute(0, 3, 1, 2), step, zero, *weight, *self.geometry, *output
        )

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (F.conv2d, F.linear):
            return NotImplemented
        x, weight, bias = args[:3]
        return weight(x, bias)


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
