"""What the kernels share."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Run on the first argument's GPU; Triton itself would take the current one."""
    if all(grid):
        with torch.cuda.device_of(arguments[0]):
            # A fused multiply-add rounds once, and could land on the other side of a threshold from torchvision.
            kernel[grid](*arguments, **constants, enable_fp_fusion=False)


def pixels_first(x: Tensor) -> Tensor:
    """(N, C, H, W) as contiguous (N, H, W, C), which costs nothing for a channels-last map."""
    return x.permute(0, 2, 3, 1).contiguous()


def region_tiles(regions: int, channels: int, size: int) -> tuple[tuple[int, int], dict[str, int]]:
    """The grid and the constants of a kernel whose program takes one region's bins, for a block of channels."""
    tile = {"C": channels, "SIZE": size, "BINS": triton.next_power_of_2(size * size), "CHANNELS": 64, "num_warps": 8}
    return (regions, triton.cdiv(channels, tile["CHANNELS"])), tile


@triton.jit
def region_tile(C: tl.constexpr, SIZE: tl.constexpr, BINS: tl.constexpr, CHANNELS: tl.constexpr) -> Any:
    """This program's region, its bins down a column, its channels along a row, and which of those pairs exist."""
    bins = tl.arange(0, BINS)[:, None]
    channel = (tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    return tl.program_id(0).to(tl.int64), bins, channel, (bins < SIZE * SIZE) & (channel < C)


@triton.jit
def load_boxes(boxes: tl.tensor, index: tl.tensor) -> Any:
    box = boxes + index * 4
    return tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)
