"""Operations on boxes: ranking them, thinning them, and pooling the features inside them."""

from collections.abc import Sequence

from torch import Tensor

from ..padding import take
from .backend import current


def nms(boxes: Tensor, valid: Tensor, thresh: float, limit: int) -> Tensor:
    """Greedy NMS on each row of (B, K, 4) boxes, sorted best first: (B, limit) indices of the kept, padded with -1."""
    return current().backend.nms(boxes, valid, thresh, limit)


def top_scores(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The best `k` of (B, A) scores, or all where there are fewer, and their indices. Ties keep their order."""
    return current().backend.top_scores(scores, k)


def top_boxes(boxes: Tensor, scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scores, best = top_scores(scores, k)
    return take(boxes, best), scores


def roi_pool(x: Tensor, rois: Tensor, roi_indices: Tensor, size: int, spatial_scale: float) -> Tensor:
    """The maximum in each of `size` x `size` bins of each region: (R, C, size, size). Zeros for image -1."""
    return current().backend.roi_pool(x, rois.float(), roi_indices, size, spatial_scale)


def roi_align(
    maps: Sequence[Tensor],
    cells: Sequence[Tensor],
    rois: Tensor,
    roi_indices: Tensor,
    levels: Tensor,
    size: int,
    samples: int,
) -> Tensor:
    """torchvision's RoIAlign, with `samples` squared points a bin, on the map that `levels` names for each region.

    `rois` are in cells of that map, and each image fills its (N, 2) `cells`. Zeros for image -1.
    """
    return current().backend.roi_align(maps, cells, rois, roi_indices, levels, size, samples)
