"""Resizing and batching images on the device that will use them."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from . import pieces
from .arguments import to_device

MOST_GPU_SHRINK = 32  # CUDA's antialiasing keeps its filter in shared memory, and refuses one about 94 times as wide


def blank_batch(count: int, size: Sequence[int], device: torch.device) -> Tensor:
    """(N, 3, H, W) zeros, channels-last."""
    return torch.zeros(count, *size, 3, device=device).permute(0, 3, 1, 2)


def resize(image: Tensor, size: tuple[int, int], antialias: bool, device: torch.device) -> Tensor:
    """A uint8 (3, H, W) image as floats of this size, on `device`. `antialias` applies only when it shrinks."""
    shrink = max(image.shape[1] / size[0], image.shape[2] / size[1])
    antialias = antialias and shrink > 1
    # The bytes travel at their original size: usually a tenth of the resized floats.
    resizing_device = torch.device("cpu") if shrink > MOST_GPU_SHRINK else device
    x = to_device(image.permute(1, 2, 0), resizing_device)[None].permute(0, 3, 1, 2)
    if not (antialias and x.is_cpu and x.numel() > pieces.CPU_LARGE):  # a CPU shrinks a large one faster as bytes
        x = x.float()
    return to_device(F.interpolate(x, size, mode="bilinear", antialias=antialias)[0], device, torch.float32)


def per_channel(values: tuple[float, ...], like: Tensor) -> Tensor:
    """(C, 1, 1) constants beside `like`. They are kept, since each copy to a GPU would make the host wait."""
    make = kept_constants if type(like) is Tensor else kept_constants.__wrapped__  # a tracer's tensors do not last
    return make(values, like.device)


@cache
def kept_constants(values: tuple[float, ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, device=device)[:, None, None]
