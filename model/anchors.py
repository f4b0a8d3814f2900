"""Anchors: a few boxes of fixed shapes, repeated at every cell of a feature map."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def generate_anchor_base(
    base_size: float = 16, ratios: Sequence[float] = (0.5, 1, 2), anchor_scales: Sequence[float] = (8, 16, 32)
) -> Tensor:
    """The (ratios x scales, 4) anchors of the first cell. A ratio is height over width."""
    centre = base_size / 2
    anchors = []
    for ratio in ratios:
        for scale in anchor_scales:
            height, width = base_size * scale * math.sqrt(ratio), base_size * scale / math.sqrt(ratio)
            anchors.append([centre - height / 2, centre - width / 2, centre + height / 2, centre + width / 2])
    return torch.tensor(anchors, dtype=torch.float32, device="cpu")


def tile_anchors(anchor_base: Tensor, features: Tensor, cells: Tensor, stride: Tensor | int) -> Tensor:
    """(N, A, 4) anchors over an (N, C, H, W) map, ordered by row, column and then as `anchor_base`.

    Each image fills `cells` (N, 2) of the map; the anchors on its padding are empty.
    """
    rows, columns = (torch.arange(length, device=features.device) for length in features.shape[2:])
    grid = torch.stack(torch.meshgrid(rows, columns, indexing="ij"), -1).view(1, -1, 1, 2)
    anchors = (grid * stride).repeat(1, 1, 1, 2) + anchor_base
    on_image = (grid < cells[:, None, None]).all(-1, keepdim=True)
    return torch.where(on_image, anchors, 0).flatten(1, 2)
