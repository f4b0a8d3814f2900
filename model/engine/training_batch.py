"""A step's arguments, checked and padded to one of a few shapes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..ops import Scales, Sizes, scales_per_image, sizes_per_image, to_device
from ..padding import keep_boxes, pad_rows
from .network import Network

Array = Tensor | np.ndarray


class TrainingBatch(NamedTuple):
    imgs: Tensor
    bboxes: Tensor
    labels: Tensor
    scale: Tensor
    sizes: Tensor
    ignore: Tensor


def training_batch(
    net: Network, imgs: Array, bboxes: Array, labels: Array, scale: Scales, sizes: Sizes | None, ignore: Array | None
) -> TrainingBatch:
    imgs, bboxes, labels = (torch.as_tensor(value) for value in (imgs, bboxes, labels))
    if imgs.dim() != 4 or imgs.shape[1] != 3 or not imgs.is_floating_point():
        raise ValueError(f"imgs must be normalised floats of shape (N, 3, H, W), not {imgs.dtype} {tuple(imgs.shape)}")
    if labels.dim() != 2 or len(labels) != len(imgs) or bboxes.shape != (*labels.shape, 4):
        shapes = f"{tuple(bboxes.shape)} and {tuple(labels.shape)}"
        raise ValueError(f"bboxes and labels must be (N, G, 4) and (N, G) with N = {len(imgs)}, not {shapes}")
    if labels.is_cpu and (labels.numpy() >= net.n_class - 1).any():  # looking at labels on a GPU would wait for it
        raise ValueError(f"labels must lie in 0..{net.n_class - 2}, or be -1 for padding, not {int(labels.max())}")

    device = net.device
    imgs = to_device(imgs, device, torch.float32)
    ignore = bboxes[:, :0] if ignore is None else torch.as_tensor(ignore)
    rows = bucket(max(labels.shape[1], 1), device)
    bboxes = to_device(pad_rows(bboxes, rows), device, torch.float32)
    labels = to_device(pad_rows(labels.long(), rows, -1), device)
    return TrainingBatch(
        net.pad(imgs),
        keep_boxes(bboxes, labels >= 0),
        labels,
        scales_per_image(scale, imgs),
        sizes_per_image(imgs.shape[2:] if sizes is None else sizes, imgs),
        to_device(pad_rows(ignore, bucket(ignore.shape[1], device)), device, torch.float32),
    )


def bucket(count: int, device: torch.device) -> int:
    """16, 64, 256 and so on for a GPU, where each shape costs a CUDA graph."""
    if device.type == "cpu" or count == 0:
        return count
    return max(16, 4 ** (((count - 1).bit_length() + 1) // 2))
