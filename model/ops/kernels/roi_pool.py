"""RoI max pooling with torchvision's bins. A program takes all the bins of one region, for a block of channels.

It reads along the channels and writes along the bins, so fc6 gets the C, H, W order that its weights are in.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch, load_boxes, pixels_first, region_tile, region_tiles


def roi_pool(x: Tensor, rois: Tensor, roi_indices: Tensor, size: int, spatial_scale: float) -> Tensor:
    arguments = (rois.contiguous(), roi_indices.contiguous(), size, float(spatial_scale))
    return RoIPool.apply(pixels_first(x), *arguments, x.requires_grad and torch.is_grad_enabled())


class RoIPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rois: Tensor, images: Tensor, size: int, scale: float, training: bool) -> Tensor:
        _, height, width, channels = x.shape
        pooled = x.new_empty(len(rois), channels, size, size)
        winners = x.new_empty((len(rois) if training else 1, size * size, channels), dtype=torch.int32)
        grid, tile = region_tiles(len(rois), channels, size)
        launch(pool_kernel, grid, x, rois, images, pooled, winners, scale, height, width, TRAINING=training, **tile)
        ctx.save_for_backward(winners)
        ctx.shape, ctx.tiles = x.shape, (grid, tile)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = grad.new_zeros(ctx.shape, dtype=torch.float32)
        grid, tile = ctx.tiles
        launch(unpool_kernel, grid, grad.contiguous(), *ctx.saved_tensors, grad_x, **tile)
        return grad_x.to(grad.dtype), None, None, None, None, None


@triton.jit
def nearest_cell(position: tl.tensor) -> tl.tensor:
    """C's `round`, which takes halves away from zero."""
    whole = tl.floor(tl.abs(position))
    whole += (tl.abs(position) - whole >= 0.5).to(tl.float32)
    return tl.where(position < 0, -whole, whole).to(tl.int32)


@triton.jit
def bin_edges(low: tl.tensor, high: tl.tensor, index: tl.tensor, length: int, SIZE: tl.constexpr) -> Any:
    """The first cell of each bin along one axis, and how many cells it spans."""
    start = nearest_cell(low)
    cells = tl.maximum(nearest_cell(high) - start + 1, 1).to(tl.float32)
    step = tl.div_rn(cells, tl.full([], SIZE, tl.float32))  # `/` is approximate on a GPU, and would move edges
    first = start + tl.floor(index.to(tl.float32) * step).to(tl.int32)
    end = start + tl.ceil((index + 1).to(tl.float32) * step).to(tl.int32)
    first = tl.minimum(tl.maximum(first, 0), length)
    return first, tl.minimum(tl.maximum(end, 0), length) - first


@triton.jit(do_not_specialize=["height", "width"])
def pool_kernel(
    x: tl.tensor,
    rois: tl.tensor,
    images: tl.tensor,
    pooled: tl.tensor,
    winners: tl.tensor,
    scale: float,
    height: int,
    width: int,
    TRAINING: tl.constexpr,
    C: tl.constexpr,
    SIZE: tl.constexpr,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    roi, bins, channel, wanted = region_tile(C, SIZE, BINS, CHANNELS)
    image = tl.load(images + roi).to(tl.int32)
    top, left, bottom, right = load_boxes(rois, roi)
    first_row, rows = bin_edges(top * scale, bottom * scale, bins // SIZE, height, SIZE)
    first_column, columns = bin_edges(left * scale, right * scale, bins % SIZE, width, SIZE)
    rows = tl.where((bins < SIZE * SIZE) & (image >= 0), rows, 0)
    columns = tl.where(rows > 0, columns, 0)

    best = tl.full([BINS, CHANNELS], float("-inf"), tl.float32)
    winner = tl.full([BINS, CHANNELS], -1, tl.int32)
    widest = tl.max(columns)
    steps = tl.max(rows) * widest
    step = tl.zeros([], tl.int32)
    while step < steps:
        row, column = step // widest, step % widest
        cell = (image * height + first_row + row) * width + first_column + column
        in_bin = (row < rows) & (column < columns) & wanted
        value = tl.load(x + cell.to(tl.int64) * C + channel, in_bin, 0.0).to(tl.float32)
        better = in_bin & (value > best)
        best = tl.where(better, value, best)
        if TRAINING:
            winner = tl.where(better, cell, winner)
        step += 1

    best = tl.where(columns > 0, best, 0.0)
    tl.store(pooled + (roi * C + channel) * SIZE * SIZE + bins, best, wanted)
    if TRAINING:
        tl.store(winners + (roi * SIZE * SIZE + bins) * C + channel, winner, wanted)


@triton.jit
def unpool_kernel(
    grad: tl.tensor,
    winners: tl.tensor,
    grad_x: tl.tensor,
    C: tl.constexpr,
    SIZE: tl.constexpr,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    roi, bins, channel, wanted = region_tile(C, SIZE, BINS, CHANNELS)
    winner = tl.load(winners + (roi * SIZE * SIZE + bins) * C + channel, wanted, -1)
    value = tl.load(grad + (roi * C + channel) * SIZE * SIZE + bins, wanted, 0.0).to(tl.float32)
    tl.atomic_add(grad_x + winner.to(tl.int64) * C + channel, value, mask=winner >= 0, sem="relaxed")
