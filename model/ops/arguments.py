"""Arguments as callers give them, turned into one tensor per batch."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

Sizes = Tensor | Sequence[int] | Sequence[Sequence[int]]  # (H, W), or one for each image
Scales = Tensor | float | Sequence[float]


def to_device(values: Tensor | ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor on `device`. The copy to a GPU goes through pinned memory, so the host does not wait for it."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    if device.type == "cuda" and tensor.is_cpu:
        return torch.empty_like(tensor, dtype=dtype, pin_memory=True).copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device, dtype)


def sizes_per_image(sizes: Sizes, batch: Tensor) -> Tensor:
    """(N, 2) integer heights and widths for the N images in `batch`."""
    return to_device(sizes, batch.device, torch.int64).expand(batch.shape[0], 2)


def scales_per_image(scale: Scales, batch: Tensor) -> Tensor:
    """(N,) resize factors for the N images in `batch`."""
    return to_device(scale, batch.device, torch.float32).expand(batch.shape[0])


def is_one_size(sizes: Sizes) -> bool:
    return (sizes.dim() if isinstance(sizes, Tensor) else np.ndim(sizes)) == 1
