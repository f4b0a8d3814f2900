"""Arrays and tensors as callers hold them, turned into one form: uint8, RGB, (3, H, W)."""

import os

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

Pixels = np.ndarray | Tensor | Image.Image

CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB, RGBA


def as_pixels(image: Pixels) -> Tensor:
    """Take grey, RGB or RGBA; HWC or CHW; integers in 0..255, or floats in 0..1 or 0..255. Refuse what is ambiguous."""
    if isinstance(image, str | bytes | os.PathLike) or needs_converting(image):
        raise TypeError(f"the model takes RGB arrays and tensors; open {image!r:.100} with read_image, or use Detector")
    if not isinstance(image, Tensor):
        array = np.asarray(image)
        shareable = array.flags.writeable and min(array.strides, default=0) >= 0  # torch refuses the rest
        image = torch.from_numpy(array if shareable else array.copy())

    pixels = as_bytes(channels_first(image.detach()))
    if len(pixels) == 4:  # transparency shows white, as in a viewer
        pixels = (255 - (255 - pixels[:3]) * (pixels[3] / 255)).round().byte()
    return pixels.expand(3, -1, -1)


def needs_converting(image: Pixels) -> bool:
    """A PIL image's array is the picture that a viewer shows only if it is plain and upright."""
    if not isinstance(image, Image.Image):
        return False
    return image.mode not in ("RGB", "L") or image.getexif().get(ExifTags.Base.Orientation, 1) != 1


def channels_first(image: Tensor) -> Tensor:
    shape = tuple(image.shape)
    if image.dim() not in (2, 3) or not image.numel():
        raise ValueError(f"an image has shape (3, H, W), (H, W, 3) or (H, W), not {shape}")
    if image.dim() == 2:
        return image[None]
    first, last = shape[0] in CHANNEL_COUNTS, shape[2] in CHANNEL_COUNTS
    if first == last:
        raise ValueError(f"cannot tell which axis of an image of shape {shape} holds its 1, 3 or 4 channels")
    return image if first else image.permute(2, 0, 1)


def as_bytes(image: Tensor) -> Tensor:
    if image.dtype == torch.uint8:
        return image
    unit_range = image.is_floating_point() or image.dtype == torch.bool
    image = image.float()
    low, high = image.min().item(), image.max().item()
    slack = 1e-3  # resampling leaves such errors
    if not (low >= -slack and high <= 255 + slack):
        raise ValueError(
            f"pixel values must lie in 0..1 or 0..255, not {low:g}..{high:g}; "
            "for images that are already normalised, call predict(images, sizes)"
        )
    if unit_range and 1 + slack < high < 2:
        raise ValueError(f"cannot tell whether pixel values up to {high:g} mean 0..1 or 0..255; pass uint8")
    return (image * 255 if unit_range and high < 2 else image).round().byte()
