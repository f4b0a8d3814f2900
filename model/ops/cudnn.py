"""cuDNN's convolution with its ReLU, in one pass over the map."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import portable
from .portable import Geometry


def conv(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, geometry: Geometry, relu: bool) -> Tensor:
    if x.shape[1] == 3:  # tensor cores take channels in eights
        x, weight = (F.pad(tensor.permute(0, 2, 3, 1), (0, 5)).permute(0, 3, 1, 2) for tensor in (x, weight))
    if not relu or x.shape[1] % 8 or len(weight) % 8 or not torch.backends.cudnn.enabled:
        return portable.conv(x, weight, bias, residual, geometry, relu)
    if residual is None:
        return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
    return torch.cudnn_convolution_add_relu(x, weight, residual, 1, bias, *geometry)


@contextmanager
def without_tf32(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """cuDNN would otherwise round float32 convolutions, forward and backward, to 10 bits."""
    if device.type != "cuda" or dtype != torch.float32:
        yield
        return
    cudnn: Any = torch.backends.cudnn
    previous, cudnn.conv.fp32_precision = cudnn.conv.fp32_precision, "ieee"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision = previous
