"""Random changes to a training image. Only bytes are moved here: resizing is left to the model's device."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageStat

MIN_VISIBLE = 0.25  # a box with less of its area left after cropping is dropped
LUMA = np.array([0.299, 0.587, 0.114])  # a pixel's grey, from its red, green and blue


@dataclass(frozen=True)
class Augmentation:
    flip: bool = True
    scale_jitter: float = 0
    color_jitter: float = 0

    def __call__(
        self, image: np.ndarray, bbox: np.ndarray, size: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Change a (3, H, W) image whose boxes are given for its resized `size`.

        Returns the image, the boxes, which of them are still visible, and the new size, which is no larger.
        """
        if not (flipped := self.flip and rng.random() < 0.5) and not (self.scale_jitter or self.color_jitter):
            return image, bbox, np.ones(len(bbox), bool), size
        picture = Image.fromarray(image.transpose(1, 2, 0))
        visible = np.ones(len(bbox), bool)
        if self.scale_jitter:
            picture, bbox, visible, size = zoom(picture, bbox, size, 1 + rng.uniform(-1, 1) * self.scale_jitter, rng)
        if flipped:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            bbox = np.stack([bbox[:, 0], size[1] - bbox[:, 3], bbox[:, 2], size[1] - bbox[:, 1]], 1)
        if self.color_jitter:
            picture = recolour(picture, *(1 + rng.uniform(-1, 1, 3) * self.color_jitter))
        return np.array(picture).transpose(2, 0, 1), bbox, visible, size


def recolour(picture: Image.Image, brightness: float, contrast: float, saturation: float) -> Image.Image:
    """Pillow's three enhancers as one matrix. They hold the interpreter's lock, and so would keep a GPU waiting."""
    mean = ImageStat.Stat(picture.convert("L")).mean[0]
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * LUMA)
    matrix = brightness * np.column_stack([mixing, np.full(3, (1 - contrast) * mean)])
    return picture.convert("RGB", tuple(matrix.flat))


def zoom(
    picture: Image.Image, bbox: np.ndarray, size: np.ndarray, factor: float, rng: np.random.Generator
) -> tuple[Image.Image, np.ndarray, np.ndarray, np.ndarray]:
    """Zooming out asks for a smaller size. Zooming in crops, so that the size stays."""
    pixels = np.array([picture.height, picture.width])
    window = np.maximum(pixels / max(factor, 1), 1).round().astype(int)
    corner = rng.integers(pixels - window + 1)
    new_size = np.maximum(size * min(factor, 1), 1).round().astype(int)
    moved = (bbox.reshape(-1, 2, 2) * (pixels / size) - corner) * (new_size / window)
    (top, left), (bottom, right) = corner.tolist(), (corner + window).tolist()
    return picture.crop((left, top, right, bottom)), *cut_to(moved, new_size), new_size


def cut_to(corners: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(G, 2, 2) corners to the (G, 4) boxes that lie in an image of `size`, and which of them still count."""
    clipped = corners.clip(0, size)
    left, whole = (np.diff(each, axis=1).prod((1, 2)) for each in (clipped, corners))
    return clipped.reshape(-1, 4), (left >= MIN_VISIBLE * whole) & (left > 0)
