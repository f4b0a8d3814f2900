"""Boxes, and the offsets that move one box onto another (section 3.1.2, equation 2).

The network never says where an object is. It says how to shift and stretch a box that is already near it, in units
of that box's own size, so one set of weights serves small and large objects alike.

A box is (y_min, x_min, y_max, x_max), and an offset, or `loc`, is (dy, dx, dh, dw).
"""

import math

import numpy as np
import torch
from torch import Tensor

Rng = torch.Generator | np.random.Generator | np.random.RandomState | int | None

MAX_LOG_GROWTH = math.log(1000 / 16)  # an untrained offset would otherwise overflow exp
SHIFT_GAIN, GROWTH_GAIN = 10.0, 5.0  # the head's offsets are divided by (.1, .1, .2, .2)


def bbox2loc(src_bbox: Tensor, dst_bbox: Tensor) -> Tensor:
    """The (..., 4) offsets that move each source box onto its destination."""
    src_size = sides(src_bbox).clamp(min=torch.finfo(torch.float32).eps)
    shift = (centre(dst_bbox) - centre(src_bbox)) / src_size
    growth = torch.log(sides(dst_bbox) / src_size)
    return torch.cat([shift, growth], -1)


def loc2bbox(src_bbox: Tensor, loc: Tensor) -> Tensor:
    """Move each source box by its offsets: the inverse of `bbox2loc`."""
    shift, growth = loc[..., :2], loc[..., 2:].clamp(max=MAX_LOG_GROWTH)
    src_size = sides(src_bbox)
    dst_centre = centre(src_bbox) + shift * src_size
    half_size = 0.5 * torch.exp(growth) * src_size
    return torch.cat([dst_centre - half_size, dst_centre + half_size], -1)


def normalise_loc(loc: Tensor) -> Tensor:
    """Proposals need only small corrections, so the head learns them magnified (Fast R-CNN, section 2.3)."""
    return torch.cat([loc[..., :2] * SHIFT_GAIN, loc[..., 2:] * GROWTH_GAIN], -1)


def denormalise_loc(loc: Tensor) -> Tensor:
    return torch.cat([loc[..., :2] / SHIFT_GAIN, loc[..., 2:] / GROWTH_GAIN], -1)


def bbox_iou(bbox_a: Tensor, bbox_b: Tensor) -> Tensor:
    """(..., A, 4) and (..., B, 4) boxes to (..., A, B) intersections over union; 0 for an empty box."""
    shared = intersection(bbox_a, bbox_b)
    union = area(bbox_a)[..., :, None] + area(bbox_b)[..., None, :] - shared
    return shared / union.clamp(min=1e-12)


def intersection(bbox_a: Tensor, bbox_b: Tensor) -> Tensor:
    """(..., A, 4) and (..., B, 4) boxes to the (..., A, B) areas that they share."""
    # Each corner is made contiguous, which the pairwise operations then run along.
    top_a, left_a, bottom_a, right_a = bbox_a.movedim(-1, 0).contiguous()[..., :, None]  # each (..., A, 1)
    top_b, left_b, bottom_b, right_b = bbox_b.movedim(-1, 0).contiguous()[..., None, :]  # each (..., 1, B)
    height = torch.minimum(bottom_a, bottom_b) - torch.maximum(top_a, top_b)
    width = torch.minimum(right_a, right_b) - torch.maximum(left_a, left_b)
    return height.clamp_(min=0) * width.clamp_(min=0)


def sides(bbox: Tensor) -> Tensor:
    """(..., 4) boxes to (..., 2) heights and widths."""
    return bbox[..., 2:] - bbox[..., :2]


def centre(bbox: Tensor) -> Tensor:
    return bbox[..., :2] + 0.5 * sides(bbox)


def area(bbox: Tensor) -> Tensor:
    height, width = sides(bbox).unbind(-1)
    return height * width


def clip(bbox: Tensor, sizes: Tensor) -> Tensor:
    """Cut (N, R, 4) boxes to their (N, 2) images."""
    return torch.minimum(bbox.clamp(min=0), per_corner(sizes))


def per_corner(pairs: Tensor) -> Tensor:
    """(N, 2) values for y and x, as (N, 1, 4): one for each coordinate of an image's boxes."""
    return pairs.repeat(1, 2)[:, None]


def swap_axes(bbox: Tensor) -> Tensor:
    """Our order to other libraries' (x_min, y_min, x_max, y_max), or back."""
    return bbox.unflatten(-1, (2, 2)).flip(-1).flatten(-2)


def random_boxes(n: int, scale: float = 100, rng: Rng = None) -> Tensor:
    """`n` boxes in a square of side `scale`, for trying things out. `rng` is a generator or a seed."""
    corners = torch.rand(n, 2, 2, generator=as_generator(rng)) * scale
    return corners.sort(1).values.flatten(1)


def as_generator(rng: Rng) -> torch.Generator | None:
    if isinstance(rng, np.random.Generator | np.random.RandomState):
        rng = int.from_bytes(rng.bytes(4))
    return torch.Generator().manual_seed(rng) if isinstance(rng, int) else rng
