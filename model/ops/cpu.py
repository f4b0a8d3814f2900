"""Ranking and pooling on a CPU, the latter as whole-row operations on channels-last maps.

Those vectorise and use every core, where torchvision's RoI operators go one number at a time, on one.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from . import portable

ROI_BLOCK = 16  # regions whose pooled features stay in the cache


def top_scores(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Only those that reach the k-th best are sorted."""
    if not (len(scores) and 0 < 4 * k < scores.shape[1]):
        return portable.top_scores(scores, k)
    rows = []
    for row, least in zip(scores, scores.topk(k).values[:, -1], strict=True):
        contenders = (~(row < least)).nonzero()[:, 0]  # a NaN sorts first
        rows.append(contenders[row[contenders].argsort(descending=True, stable=True)[:k]])
    best = torch.stack(rows)
    return scores.gather(1, best), best


def max_pool(x: Tensor) -> Tensor:
    height, width = x.shape[2] // 2 * 2, x.shape[3] // 2 * 2
    rows = torch.maximum(x[:, :, 0:height:2], x[:, :, 1:height:2])
    return torch.maximum(rows[..., 0:width:2], rows[..., 1:width:2])


def overlapping_max_pool(x: Tensor) -> Tensor:
    for axis in (2, 3):
        even, odd = x.movedim(axis, 0)[0::2], x.movedim(axis, 0)[1::2]
        best = torch.empty_like(even)
        torch.maximum(even[: len(odd)], odd, out=best[: len(odd)])
        best[len(odd) :] = even[len(odd) :]
        torch.maximum(best[1:], odd[: len(even) - 1], out=best[1:])
        x = best.movedim(0, axis)
    return x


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
    # As C rounds: halves go away from zero.
    start, stop = (torch.copysign((edge.double().abs() + 0.5).floor(), edge).long() for edge in (low, high))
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
