"""How a batch holds images with different numbers of things.

The paper trains on one image at a time. To take several at once, every list gets a fixed length, and what is absent
is padding: an empty box, label -1, or index -1. So where a textbook writes `boxes[keep]`, this code writes
`torch.where(keep, boxes, 0)`.
"""

import torch
from torch import Tensor


def is_real(bbox: Tensor) -> Tensor:
    """(..., 4) boxes to (...,) flags. False for padding: a box with no area, or with a NaN."""
    return (bbox[..., 2:] > bbox[..., :2]).all(-1)


def keep_boxes(bbox: Tensor, keep: Tensor) -> Tensor:
    """Turn the (..., 4) boxes that are not flagged in `keep` (...,) into padding."""
    return torch.where(keep[..., None], bbox, 0)


def take(values: Tensor, index: Tensor, fill: float = 0) -> Tensor:
    """Rows of (N, A, ...) values by an (N, K) index: (N, K, ...). Index -1 gives `fill`."""
    index = index.view(*index.shape, *[1] * (values.dim() - 2))
    rows = values.gather(1, index.clamp(min=0).expand(-1, -1, *values.shape[2:]))
    return torch.where(index >= 0, rows, fill)


def put(values: Tensor, index: Tensor, rows: int, fill: float = 0) -> Tensor:
    """The inverse of `take`: (N, K, ...) values at their (N, K) places in (N, rows, ...), and `fill` elsewhere."""
    # Index -1 lands in a spare first row, which is then cut off.
    places = (index + 1).view(*index.shape, *[1] * (values.dim() - 2)).expand_as(values)
    filled = values.new_full((len(values), rows + 1, *values.shape[2:]), fill)
    return filled.scatter_(1, places, values)[:, 1:]


def pad_rows(values: Tensor, rows: int, fill: float = 0) -> Tensor:
    """Lengthen (N, G, ...) values to at least `rows` along G."""
    missing = rows - values.shape[1]
    if missing <= 0:
        return values
    return torch.cat([values, values.new_full((len(values), missing, *values.shape[2:]), fill)], 1)


def flatten_rois(rois: Tensor) -> tuple[Tensor, Tensor]:
    """(N, R, 4) regions to the (N * R, 4) regions and (N * R,) image indices that a head takes."""
    image = torch.arange(len(rois), device=rois.device)[:, None]
    return rois.flatten(0, 1), torch.where(is_real(rois), image, -1).flatten()


def batch_of_one(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor[None]


def round_up[Length: (int, Tensor)](length: Length, step: int) -> Length:
    return (length + step - 1) // step * step
