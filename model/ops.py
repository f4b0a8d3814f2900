"""The few operations that decide the speed, as plain functions. Kernels and graphs stay behind them."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .backends import backend
from .boxes import take
from .convolution import conv_relu, convs_then_pool, zero_padding
from .cpu_memory import Linear

__all__ = [
    "Linear",
    "conv_relu",
    "convs_then_pool",
    "nms",
    "roi_align",
    "roi_pool",
    "top_boxes",
    "top_scores",
    "zero_padding",
]


def nms(boxes: Tensor, valid: Tensor, thresh: float, limit: int) -> Tensor:
    """Greedy NMS on each row of (B, K, 4) boxes, sorted best first: (B, limit) indices of the kept, padded with -1."""
    return backend(boxes).nms(boxes, valid, thresh, limit)


def top_scores(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The best `k` of (B, A) scores, or all where there are fewer, and their indices.

    Ties are common, and keep their order: `topk` would break them differently for each amount of padding.
    """
    if torch.compiler.is_exporting():  # ONNX's TopK keeps the order, and needs k to choose from at every image size
        scores, best = F.pad(scores, (0, k), value=-torch.inf).topk(k)
        return scores, torch.where(scores > -torch.inf, best, -1)
    scores, best = scores.sort(descending=True, stable=True)
    return scores[:, :k], best[:, :k]


def top_boxes(boxes: Tensor, scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scores, best = top_scores(scores, k)
    return take(boxes, best), scores


def roi_pool(x: Tensor, rois: Tensor, roi_indices: Tensor, size: int, spatial_scale: float) -> Tensor:
    """The maximum in each of `size` x `size` bins of each region: (R, C, size, size). Zeros for image -1."""
    return backend(x).roi_pool(x, rois.float(), roi_indices, size, spatial_scale)


def roi_align(
    maps: Sequence[Tensor], cells: Sequence[Tensor], rois: Tensor, roi_indices: Tensor, levels: Tensor, size: int
) -> Tensor:
    """torchvision's RoIAlign, with 2 x 2 samples a bin, on the map that `levels` names for each region.

    `rois` are in cells of that map, and each image fills its (N, 2) `cells`. Zeros for image -1.
    """
    return backend(rois).roi_align(maps, cells, rois, roi_indices, levels, size)
