"""Pooling on a CPU as whole-row operations on channels-last maps, which vectorise and use every core.

torchvision's RoI operators go one number at a time, on one core.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from . import portable

ROI_BLOCK = 16  # regions whose pooled features stay in the cache


def max_pool(x: Tensor) -> Tensor:
    height, width = x.shape[2] // 2 * 2, x.shape[3] // 2 * 2
    rows = torch.maximum(x[:, :, 0:height:2], x[:, :, 1:height:2])
    return torch.maximum(rows[..., 0:width:2], rows[..., 1:width:2])


def roi_pool(x: Tensor, rois: Tensor, roi_indices: Tensor, size: int, spatial_scale: float) -> Tensor:
    """Any bin is the union of four windows whose sides are powers of two, so its maximum is that of four look-ups."""
    if x.requires_grad or not len(rois):  # a gradient needs to know which cell won
        return portable.roi_pool(x, rois, roi_indices, size, spatial_scale)
    n, channels, height, width = x.shape
    top, rows = bin_edges(rois[:, 0] * spatial_scale, rois[:, 2] * spatial_scale, size, height)  # each (R, size)
    left, columns = bin_edges(rois[:, 1] * spatial_scale, rois[:, 3] * spatial_scale, size, width)
    tall, wide = (torch.frexp(span.clamp(min=1).float()).exponent.long() - 1 for span in (rows, columns))  # log2
    table = window_maxima(x, int(tall.max()) + 1, int(wide.max()) + 1)

    window = tall[:, :, None] * table.shape[1] + wide[:, None, :]  # (R, size, size)
    first_row = (window * n + roi_indices[:, None, None]) * height
    filled = (rows[:, :, None] > 0) & (columns[:, None, :] > 0) & (roi_indices[:, None, None] >= 0)
    corners = [
        torch.where(filled, (first_row + y[:, :, None]) * width + x_[:, None, :], 0).flatten(1)
        for y in (top, top + rows - 2**tall)
        for x_ in (left, left + columns - 2**wide)
    ]
    table, pooled = table.view(-1, channels), x.new_empty(len(rois), channels, size * size)
    for first in range(0, len(rois), ROI_BLOCK):
        block = slice(first, first + ROI_BLOCK)
        best = F.embedding(corners[0][block], table)  # (ROI_BLOCK, bins, C)
        for corner in corners[1:]:
            torch.maximum(best, F.embedding(corner[block], table), out=best)
        pooled[block] = best.transpose(1, 2)
    region, empty_bin = (~filled).flatten(1).nonzero(as_tuple=True)
    pooled[region, :, empty_bin] = 0
    return pooled.unflatten(2, (size, size))


def bin_edges(low: Tensor, high: Tensor, size: int, length: int) -> tuple[Tensor, Tensor]:
    """torchvision's bins along one axis: the first cell of each, and how many cells it spans."""
    start, stop = (
        torch.copysign((edge.double().abs() + 0.5).floor(), edge).long() for edge in (low, high)
    )  # C's round
    cells = (stop - start + 1).clamp(min=1).float()
    edges = torch.arange(size + 1) * (cells / torch.full_like(cells, size))[:, None]
    first = (start[:, None] + edges[:, :-1].floor().long()).clamp(0, length)
    end = (start[:, None] + edges[:, 1:].ceil().long()).clamp(0, length)
    return first, end - first


def window_maxima(x: Tensor, heights: int, widths: int) -> Tensor:
    """(heights, widths, N, H, W, C): entry [i, j] holds the maximum of the 2^i x 2^j cells from each cell on."""
    table = x.new_empty(heights, widths, *x.permute(0, 2, 3, 1).shape)
    table[0, 0] = x.permute(0, 2, 3, 1)
    for j in range(1, widths):
        half, step = table[0, j - 1], 2 ** (j - 1)
        torch.maximum(half[:, :, :-step], half[:, :, step:], out=table[0, j, :, :, :-step])
    for i in range(1, heights):
        half, step = table[i - 1], 2 ** (i - 1)
        torch.maximum(half[:, :, :-step], half[:, :, step:], out=table[i, :, :, :-step])
    return table


def roi_align(
    maps: Sequence[Tensor], cells: Sequence[Tensor], rois: Tensor, roi_indices: Tensor, levels: Tensor, size: int
) -> Tensor:
    """A bin is a weighted sum of 16 cells, which is what an embedding bag computes."""
    pooled = maps[0].new_zeros(len(rois), size * size, maps[0].shape[1])
    for level, (features, filled) in enumerate(zip(maps, cells, strict=True)):
        mine = ((levels == level) & (roi_indices >= 0)).nonzero()[:, 0]
        if len(mine):
            _, channels, height, width = features.shape
            image, roi = roi_indices[mine], rois[mine]
            row, row_weight = taps(roi[:, 0], roi[:, 2], size, filled[image, 0])  # each (R, size, 4)
            column, column_weight = taps(roi[:, 1], roi[:, 3], size, filled[image, 1])
            row = row + image[:, None, None] * height
            cell = row[:, :, None, :, None] * width + column[:, None, :, None, :]  # (R, size, size, 4, 4)
            weight = row_weight[:, :, None, :, None] * column_weight[:, None, :, None, :]
            table = features.permute(0, 2, 3, 1).reshape(-1, channels)
            if table.requires_grad:  # a cell sums hundreds of gradients, in the table's own type
                table = table.float()
            weight = weight.view(-1, 16).to(table.dtype)
            sums = F.embedding_bag(cell.view(-1, 16), table, mode="sum", per_sample_weights=weight)
            pooled.index_copy_(0, mine, sums.view(len(mine), -1, channels).to(pooled.dtype))
    return pooled.unflatten(1, (size, size)).permute(0, 3, 1, 2)


def taps(low: Tensor, high: Tensor, size: int, length: Tensor) -> tuple[Tensor, Tensor]:
    """Along one axis a bin has two samples, each between two cells: those four cells, and their weights."""
    step = ((high - low).clamp(min=1) / size)[:, None]
    position = low[:, None] + (torch.arange(2 * size) + 0.5) / 2 * step  # (R, 2 * size)
    last = length[:, None] - 1
    on_map = (position >= -1) & (position <= last + 1)
    position = torch.minimum(position.clamp(min=0), last)
    before = position.floor()
    cell = torch.stack([before.long(), torch.minimum(before.long() + 1, last)], -1)
    weight = torch.stack([1 - (position - before), position - before], -1) * (0.5 * on_map)[..., None]
    return cell.view(-1, size, 4), weight.view(-1, size, 4)
