"""RoIAlign on a CPU. A bin is a weighted sum of a few cells, which is what an embedding bag computes."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .sparse import as_rows


def roi_align(
    maps: Sequence[Tensor],
    cells: Sequence[Tensor],
    rois: Tensor,
    roi_indices: Tensor,
    levels: Tensor,
    size: int,
    samples: int,
) -> Tensor:
    levels, order = torch.where(roi_indices >= 0, levels, len(maps)).sort(stable=True)  # padding goes last
    *counts, n_padding = levels.bincount(minlength=len(maps) + 1).tolist()
    real = slice(sum(counts))
    level, image, roi = levels[real], roi_indices[order[real]], rois[order[real]]
    filled = torch.stack(list(cells))[level, image]
    height, width = torch.tensor([features.shape[2:] for features in maps])[level].unbind(1)

    row, row_weight = taps(roi[:, 0], roi[:, 2], size, samples, filled[:, 0])  # each (R, size, 2 * samples)
    column, column_weight = taps(roi[:, 1], roi[:, 3], size, samples, filled[:, 1])
    row = (row + (image * height)[:, None, None]) * width[:, None, None]
    cell = row.int()[:, :, None, :, None] + column.int()[:, None, :, None, :]  # (R, size, size, taps, taps)
    weight = (row_weight[:, :, None, :, None] * column_weight[:, None, :, None, :]).to(maps[0].dtype)

    channels, per_bin = maps[0].shape[1], (2 * samples) ** 2
    bins = [
        WeightedSums.apply(as_rows(features), own_cells.view(-1, per_bin), own_weights.view(-1, per_bin))
        for features, own_cells, own_weights in zip(maps, cell.split(counts), weight.split(counts), strict=True)
        if len(own_cells)
    ]
    pooled = torch.cat([*bins, maps[0].new_zeros(n_padding * size * size, channels)]).view(-1, size * size * channels)
    return Shuffle.apply(pooled, order.argsort(), order).view(-1, size, size, channels).permute(0, 3, 1, 2)


def taps(low: Tensor, high: Tensor, size: int, samples: int, length: Tensor) -> tuple[Tensor, Tensor]:
    """Along one axis, each of a bin's samples lies between two cells: those cells, and their weights."""
    step = ((high - low).clamp(min=1) / size)[:, None]
    position = low[:, None] + (torch.arange(samples * size) + 0.5) / samples * step  # (R, samples * size)
    last = length[:, None] - 1
    on_map = (position >= -1) & (position <= last + 1)
    position = torch.minimum(position.nan_to_num().clamp(min=0), last)
    before = position.floor()
    cell = torch.stack([before.long(), torch.minimum(before.long() + 1, last)], -1)
    weight = torch.stack([1 - (position - before), position - before], -1) * (on_map / samples)[..., None]
    return cell.view(-1, size, 2 * samples), weight.view(-1, size, 2 * samples)


class WeightedSums(torch.autograd.Function):
    """Its backward pass is a bag too, of the bins that read each cell.

    torch's own would add up a cell's hundreds of gradients in bf16, or need a copy of the map in fp32.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, cell: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(cell, weight)
        ctx.rows = len(table)
        return F.embedding_bag(cell, table.detach(), mode="sum", per_sample_weights=weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        cell, weight = ctx.saved_tensors
        order = cell.flatten().argsort(stable=True)
        counts = cell.flatten().bincount(minlength=ctx.rows)
        bins, weight = order // cell.shape[1], weight.flatten().index_select(0, order)
        sums = F.embedding_bag(
            bins, grad.contiguous(), counts.cumsum(0) - counts, mode="sum", per_sample_weights=weight
        )
        return sums, None, None


class Shuffle(torch.autograd.Function):
    """`x[order]` for a permutation, whose gradient needs no additions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return x.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, ctx.inverse), None, None
