"""Passes over whole channels-last feature maps."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import launch, pixels_first

BLOCK = 2048


def zero_padding(x: Tensor, sizes: Tensor) -> None:
    n, channels, height, width = x.shape
    pixels = pixels_first(x)
    launch(zero_padding_kernel, (height, n), pixels, sizes.contiguous(), height, width, C=channels, BLOCK=BLOCK)
    if not x.permute(0, 2, 3, 1).is_contiguous():
        x.copy_(pixels.permute(0, 3, 1, 2))


@triton.jit(do_not_specialize=["height", "width"])
def zero_padding_kernel(
    x: tl.tensor, sizes: tl.tensor, height: int, width: int, C: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """One program per row. It touches the padding alone."""
    row, image = tl.program_id(0), tl.program_id(1)
    first_column = tl.where(row < tl.load(sizes + 2 * image), tl.load(sizes + 2 * image + 1), 0).to(tl.int32)
    x += (image * height + row).to(tl.int64) * width * C
    start = first_column * C
    while start < width * C:
        offsets = start + tl.arange(0, BLOCK)
        tl.store(x + offsets, 0.0, mask=offsets < width * C)
        start += BLOCK


def max_pool(x: Tensor) -> Tensor:
    n, channels, height, width = x.shape
    pooled = x.new_empty(n, height // 2, width // 2, channels)
    grid = (triton.cdiv(width // 2 * channels, BLOCK), height // 2, n)
    launch(max_pool_kernel, grid, pixels_first(x), pooled, height, width, C=channels, BLOCK=BLOCK, num_warps=8)
    return pooled.permute(0, 3, 1, 2)


@triton.jit(do_not_specialize=["height", "width"])
def max_pool_kernel(
    x: tl.tensor, pooled: tl.tensor, height: int, width: int, C: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, image = tl.program_id(1), tl.program_id(2).to(tl.int64)
    inside = offsets < width // 2 * C
    upper = x + (image * height + 2 * row) * width * C + offsets // C * 2 * C + offsets % C
    lower = upper + width * C
    best = tl.load(upper, inside).to(tl.float32)
    best = tl.maximum(best, tl.load(upper + C, inside).to(tl.float32), propagate_nan=tl.PropagateNan.ALL)
    best = tl.maximum(best, tl.load(lower, inside).to(tl.float32), propagate_nan=tl.PropagateNan.ALL)
    best = tl.maximum(best, tl.load(lower + C, inside).to(tl.float32), propagate_nan=tl.PropagateNan.ALL)
    tl.store(pooled + (image * (height // 2) + row) * (width // 2) * C + offsets, best, inside)


def relu_pool_gradient(grad: Tensor, y: Tensor) -> Tensor:
    n, channels, height, width = y.shape
    spread = y.new_empty(n, height, width, channels)
    grid = (triton.cdiv(triton.cdiv(width, 2) * channels, BLOCK), triton.cdiv(height, 2), n)
    maps = pixels_first(grad), pixels_first(y), spread
    launch(spread_kernel, grid, *maps, height, width, C=channels, BLOCK=BLOCK, num_warps=8)
    return spread.permute(0, 3, 1, 2)


@triton.jit(do_not_specialize=["height", "width"])
def spread_kernel(
    grad: tl.tensor, y: tl.tensor, spread: tl.tensor, height: int, width: int, C: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """A window's first maximum gets its gradient, if it is positive. An odd last row or column gets zeros."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, image = tl.program_id(1), tl.program_id(2).to(tl.int64)
    whole = offsets < tl.where(row < height // 2, width // 2 * C, 0)
    first = (image * height + 2 * row) * width * C + offsets // C * 2 * C + offsets % C
    best, winner = tl.zeros([BLOCK], tl.float32), tl.full([BLOCK], -1, tl.int32)
    for cell in tl.static_range(4):
        value = tl.load(y + first + (cell // 2 * width + cell % 2) * C, whole, 0.0).to(tl.float32)
        winner = tl.where(value > best, cell, winner)
        best = tl.maximum(value, best)
    own = tl.load(grad + (image * (height // 2) + row) * (width // 2) * C + offsets, whole, 0.0)
    for cell in tl.static_range(4):
        on_map = offsets < tl.where(2 * row + cell // 2 < height, (width + 1 - cell % 2) // 2 * C, 0)
        tl.store(spread + first + (cell // 2 * width + cell % 2) * C, tl.where(winner == cell, own, 0.0), on_map)
