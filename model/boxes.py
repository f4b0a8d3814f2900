"""Box maths. A box is (y_min, x_min, y_max, x_max), an offset (dy, dx, dh, dw), and an empty box is padding."""

import math

import numpy as np
import torch
from torch import Tensor

Rng = torch.Generator | np.random.Generator | np.random.RandomState | int | None

MAX_LOG_GROWTH = math.log(1000 / 16)  # an untrained offset would otherwise overflow exp
SHIFT_GAIN, GROWTH_GAIN = 10.0, 5.0  # the head's offsets are divided by (.1, .1, .2, .2)


def sides(bbox: Tensor) -> Tensor:
    """(..., 4) boxes to (..., 2) heights and widths."""
    return bbox[..., 2:] - bbox[..., :2]


def area(bbox: Tensor) -> Tensor:
    height, width = sides(bbox).unbind(-1)
    return height * width


def is_real(bbox: Tensor) -> Tensor:
    """False for padding: a box with no area, or with a NaN."""
    return (sides(bbox) > 0).all(-1)


def bbox2loc(src_bbox: Tensor, dst_bbox: Tensor) -> Tensor:
    """The offsets that move each source box onto its destination."""
    src_size = sides(src_bbox).clamp(min=torch.finfo(torch.float32).eps)
    dst_size = sides(dst_bbox)
    shift = (dst_bbox[..., :2] + 0.5 * dst_size) - (src_bbox[..., :2] + 0.5 * src_size)
    return torch.cat([shift / src_size, torch.log(dst_size / src_size)], -1)


def loc2bbox(src_bbox: Tensor, loc: Tensor) -> Tensor:
    """Move each source box by its offsets: the inverse of `bbox2loc`."""
    src_size = sides(src_bbox)
    centre = loc[..., :2] * src_size + (src_bbox[..., :2] + 0.5 * src_size)
    half = 0.5 * torch.exp(loc[..., 2:].clamp(max=MAX_LOG_GROWTH)) * src_size
    return torch.cat([centre - half, centre + half], -1)


def normalise_loc(loc: Tensor) -> Tensor:
    return torch.cat([loc[..., :2] * SHIFT_GAIN, loc[..., 2:] * GROWTH_GAIN], -1)


def denormalise_loc(loc: Tensor) -> Tensor:
    return torch.cat([loc[..., :2] / SHIFT_GAIN, loc[..., 2:] / GROWTH_GAIN], -1)


def intersection(bbox_a: Tensor, bbox_b: Tensor) -> Tensor:
    """(..., A, 4) and (..., B, 4) boxes to the (..., A, B) areas that they share."""
    # Corners first, so that each pairwise operation runs along contiguous memory.
    a = bbox_a.movedim(-1, 0).contiguous()[..., :, None]
    b = bbox_b.movedim(-1, 0).contiguous()[..., None, :]
    height = (torch.minimum(a[2], b[2]) - torch.maximum(a[0], b[0])).clamp_(min=0)
    width = (torch.minimum(a[3], b[3]) - torch.maximum(a[1], b[1])).clamp_(min=0)
    return height * width


def bbox_iou(bbox_a: Tensor, bbox_b: Tensor) -> Tensor:
    """(..., A, 4) and (..., B, 4) boxes to (..., A, B) intersections over union; 0 for an empty box."""
    shared = intersection(bbox_a, bbox_b)
    union = area(bbox_a)[..., :, None] + area(bbox_b)[..., None, :] - shared
    return shared / union.clamp(min=1e-12)


def clip(bbox: Tensor, sizes: Tensor) -> Tensor:
    """Cut (N, R, 4) boxes to their (N, 2) images."""
    return torch.minimum(bbox.clamp(min=0), sizes.repeat(1, 2)[:, None])


def swap_axes(bbox: Tensor) -> Tensor:
    """Our order to other libraries' (x_min, y_min, x_max, y_max), or back."""
    return bbox.unflatten(-1, (2, 2)).flip(-1).flatten(-2)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Rows of (N, A, ...) values by an (N, K) index. Index -1 is padding and gives zeros."""
    index = index.view(*index.shape, *[1] * (values.dim() - 2))
    rows = values.gather(1, index.clamp(min=0).expand(-1, -1, *values.shape[2:]))
    return torch.where(index >= 0, rows, 0)


def random_boxes(n: int, scale: float = 100, rng: Rng = None) -> Tensor:
    """`n` boxes in a square of side `scale`, for trying things out. `rng` is a generator or a seed."""
    corners = torch.rand(n, 2, 2, generator=as_generator(rng)) * scale
    return corners.sort(1).values.flatten(1)


def as_generator(rng: Rng) -> torch.Generator | None:
    if isinstance(rng, np.random.Generator | np.random.RandomState):
        rng = int.from_bytes(rng.bytes(4))
    return torch.Generator().manual_seed(rng) if isinstance(rng, int) else rng
