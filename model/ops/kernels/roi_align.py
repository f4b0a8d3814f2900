"""torchvision's RoIAlign over several maps in one launch. The maps lie end to end in one table of cells."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch, load_boxes, pixels_first, region_tile, region_tiles


def roi_align(
    maps: Sequence[Tensor],
    cells: Sequence[Tensor],
    rois: Tensor,
    roi_indices: Tensor,
    levels: Tensor,
    size: int,
    samples: int,
) -> Tensor:
    views, first_cell = [], 0  # per map and image: its first cell, the length of a row, and its own height and width
    for features, filled in zip(maps, cells, strict=True):
        n, _, height, width = features.shape
        starts = torch.arange(first_cell, first_cell + n * height * width, height * width, device=rois.device)[:, None]
        views.append(torch.cat([starts, torch.full_like(starts, width), filled], 1))
        first_cell += n * height * width
    view = torch.stack(views)[levels, roi_indices.clamp(min=0)]
    view = torch.where(roi_indices[:, None] >= 0, view, 0).int()
    table = torch.cat([pixels_first(features).flatten(0, 2) for features in maps])
    return RoIAlign.apply(table, rois.contiguous(), view, size, samples)


class RoIAlign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rois: Tensor, views: Tensor, size: int, samples: int) -> Tensor:
        pooled = table.new_empty(len(rois), table.shape[1], size, size)
        grid, tile = region_tiles(len(rois), table.shape[1], size)
        tile["SAMPLES"] = samples
        launch(align_kernel, grid, table, pooled, rois, views, BACKWARD=False, **tile)
        ctx.save_for_backward(rois, views)
        ctx.shape, ctx.tiles = table.shape, (grid, tile)
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_table = grad.new_zeros(ctx.shape, dtype=torch.float32)
        grid, tile = ctx.tiles
        launch(align_kernel, grid, grad_table, grad.contiguous(), *ctx.saved_tensors, BACKWARD=True, **tile)
        return grad_table.to(grad.dtype), None, None, None, None


@triton.jit
def tap(
    low: tl.tensor,
    high: tl.tensor,
    index: tl.tensor,
    which: tl.tensor,
    length: tl.tensor,
    SIZE: tl.constexpr,
    SAMPLES: tl.constexpr,
) -> Any:
    """Along one axis each of a bin's samples lies between two cells: one of all those cells, and its weight."""
    step = tl.div_rn(tl.maximum(high - low, 1.0), tl.full([], SIZE, tl.float32))
    position = low + index.to(tl.float32) * step + ((which // 2).to(tl.float32) + 0.5) * step * (1.0 / SAMPLES)
    on_map = (position >= -1.0) & (position <= length) & (length > 0)
    position = tl.minimum(tl.maximum(position, 0.0), (length - 1).to(tl.float32))
    before = tl.floor(position)
    weight = tl.where(which % 2 == 1, position - before, 1.0 - (position - before))
    return tl.minimum(before.to(tl.int32) + which % 2, length - 1), tl.where(on_map, weight * (1.0 / SAMPLES), 0.0)


@triton.jit
def align_kernel(
    table: tl.tensor,
    pooled: tl.tensor,
    rois: tl.tensor,
    views: tl.tensor,
    BACKWARD: tl.constexpr,
    C: tl.constexpr,
    SIZE: tl.constexpr,
    SAMPLES: tl.constexpr,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Sum the weighted cells into each bin or, backward, spread each bin's gradient over them."""
    roi, bins, channel, wanted = region_tile(C, SIZE, BINS, CHANNELS)
    pooled += (roi * C + channel) * SIZE * SIZE + bins
    top, left, bottom, right = load_boxes(rois, roi)
    first_cell, row_length, height, width = load_boxes(views, roi)

    total = tl.load(pooled, wanted, 0.0).to(tl.float32) if BACKWARD else tl.zeros([BINS, CHANNELS], tl.float32)
    which = tl.zeros([], tl.int32)
    while which < 4 * SAMPLES * SAMPLES:
        row, row_weight = tap(top, bottom, bins // SIZE, which // (2 * SAMPLES), height, SIZE, SAMPLES)
        column, column_weight = tap(left, right, bins % SIZE, which % (2 * SAMPLES), width, SIZE, SAMPLES)
        weight = row_weight * column_weight
        cell = table + (first_cell + row * row_length + column).to(tl.int64) * C + channel
        if BACKWARD:
            tl.atomic_add(cell, total * weight, mask=wanted & (weight > 0), sem="relaxed")
        else:
            total += tl.load(cell, wanted & (weight > 0), 0.0).to(tl.float32) * weight
        which += 1
    if not BACKWARD:
        tl.store(pooled, total, wanted)
