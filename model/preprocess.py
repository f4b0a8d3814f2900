"""Images as the network wants them: resized, normalised and padded into one batch (section 3.3).

The network sees each image once, at one scale: its short side becomes 600 pixels. Its colours are normalised as
they were when VGG16 learned ImageNet.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from . import ops

# Per input channel, on the scale 0..255. Caffe's means look reversed for BGR, but its checkpoints were trained so.
IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CAFFE_MEAN = (122.7717, 115.9465, 102.9801)


@dataclass
class Preprocessor:
    """Scale the short side to `min_size`, unless the long side would pass `max_size`.

    `convention` is "imagenet" or "caffe" (BGR in 0..255).
    """

    min_size: int = 600
    max_size: int = 1000
    convention: str = "imagenet"
    antialias: ClassVar[bool] = True  # when shrinking

    def __post_init__(self) -> None:
        if self.convention not in ("imagenet", "caffe"):
            raise ValueError(f"unknown convention {self.convention!r}; choose imagenet or caffe")
        self.set_sizes(self.min_size, self.max_size)

    def __call__(
        self,
        images: Sequence[Tensor],
        sizes: Sequence[Sequence[int]] | None = None,
        canvas: Sequence[int] | None = None,
        device: torch.device | None = None,
    ) -> Tensor:
        """uint8 (3, H, W) images to one (N, 3, H, W) batch of size `canvas`, each at its top left, in its size."""
        sizes = sizes or [self.resized_size(image.shape[1:]) for image in images]
        canvas = canvas or (max(height for height, _ in sizes), max(width for _, width in sizes))
        batch = ops.blank_batch(len(images), canvas, device or images[0].device)
        for slot, image, (height, width) in zip(batch, images, sizes, strict=True):
            resized = ops.resize(image, (height, width), self.antialias, batch.device)
            slot[:, :height, :width] = self.normalise(resized)
        return batch

    def resized_size(self, size: Sequence[int]) -> tuple[int, int]:
        height, width = self.resized_sizes(torch.tensor(size)).tolist()
        return height, width

    def resized_sizes(self, sizes: Tensor) -> Tensor:
        """The (..., 2) sizes to which images of these sizes are resized."""
        sizes = sizes.double()
        short, long = sizes.amin(-1, keepdim=True), sizes.amax(-1, keepdim=True)
        # A number over a tensor is computed by a reciprocal, which can change the last bit.
        min_size, max_size = torch.full_like(short, self.min_size), torch.full_like(long, self.max_size)
        scale = torch.minimum(min_size / short, max_size / long)
        return self.whole_pixels(sizes * scale).long().clamp(min=1)

    def whole_pixels(self, sizes: Tensor) -> Tensor:
        return sizes.round()

    def normalise(self, x: Tensor) -> Tensor:
        """(..., 3, H, W) RGB floats in 0..255 to the network's input."""
        if self.convention == "caffe":
            return x.flip(-3) - ops.per_channel(CAFFE_MEAN, x)
        return (x - ops.per_channel(IMAGENET_MEAN, x)) / ops.per_channel(IMAGENET_STD, x)

    def set_sizes(self, min_size: int | None = None, max_size: int | None = None) -> None:
        """Change the sizes that are given. A larger `min_size` alone raises `max_size` in proportion."""
        if any(size is not None and size < 1 for size in (min_size, max_size)):
            raise ValueError(f"min_size and max_size must be positive, not {min_size} and {max_size}")
        min_size = min_size or self.min_size
        self.max_size = max_size or round(self.max_size * max(1, min_size / self.min_size))
        self.min_size = min_size
