"""Anchors: a few boxes of fixed shapes, repeated at every cell of the feature map (section 3.1.1).

They are the network's first guesses. With three sizes and three shapes at each cell, nearly any object lies close
to one of them, so one map and one filter size are enough for objects of every scale.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .padding import keep_boxes


def generate_anchor_base(
    base_size: float = 16, ratios: Sequence[float] = (0.5, 1, 2), anchor_scales: Sequence[float] = (8, 16, 32)
) -> Tensor:
    """The (K, 4) anchors of the first cell, one for each ratio and scale. A ratio is height over width."""
    centre = base_size / 2
    anchors = []
    for ratio in ratios:
        for scale in anchor_scales:
            height = base_size * scale * math.sqrt(ratio)
            width = base_size * scale / math.sqrt(ratio)
            anchors.append([centre - height / 2, centre - width / 2, centre + height / 2, centre + width / 2])
    return torch.tensor(anchors, dtype=torch.float32)


def tile_anchors(anchor_base: Tensor, features: Tensor, cells: Tensor, stride: Tensor | int) -> Tensor:
    """(N, A, 4) anchors over an (N, C, H, W) map, ordered by row, column and then as `anchor_base`: A = H * W * K.

    Each image fills `cells` (N, 2) of the map; the anchors beyond that are padding.
    """
    rows = torch.arange(features.shape[2], device=features.device)
    columns = torch.arange(features.shape[3], device=features.device)
    grid = torch.stack(torch.meshgrid(rows, columns, indexing="ij"), -1).view(1, -1, 1, 2)  # (1, H * W, 1, 2)
    shifts = (grid * stride).repeat(1, 1, 1, 2)  # both corners move alike
    on_image = (grid < cells[:, None, None]).all(-1)  # (N, H * W, 1)
    return keep_boxes(anchor_base + shifts, on_image).flatten(1, 2)
