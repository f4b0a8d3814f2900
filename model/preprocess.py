"""Images as the network wants them: resized, normalised and padded into one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .batch import to_device
from .cpu_memory import LARGE

# Per input channel, on the scale 0..255. Caffe's means look reversed for BGR, but its checkpoints were trained so.
IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CAFFE_MEAN, CAFFE_STD = (122.7717, 115.9465, 102.9801), (1.0, 1.0, 1.0)


@dataclass
class Preprocessor:
    """Scale the short side to `min_size`, unless the long side would pass `max_size`.

    `convention` is "imagenet", "caffe" (BGR in 0..255) or "torchvision" (sizes rounded down, and no antialiasing).
    """

    min_size: int = 600
    max_size: int = 1000
    convention: str = "imagenet"

    def __post_init__(self) -> None:
        if min(self.min_size, self.max_size) < 1:
            raise ValueError(f"min_size and max_size must be positive, not {self.min_size} and {self.max_size}")

    @property
    def antialias(self) -> bool:
        return self.convention != "torchvision"

    def resized_sizes(self, sizes: Tensor) -> Tensor:
        """The (..., 2) sizes to which images of these sizes are resized."""
        sizes = sizes.double()
        short, long = sizes.amin(-1, keepdim=True), sizes.amax(-1, keepdim=True)
        # True division: a number over a tensor is computed by a reciprocal, which can change the last bit.
        scale = torch.minimum(
            torch.full_like(short, self.min_size) / short, torch.full_like(long, self.max_size) / long
        )
        resized = (sizes * scale).floor() if self.convention == "torchvision" else (sizes * scale).round()
        return resized.long().clamp(min=1)

    def resized_size(self, size: Sequence[int]) -> tuple[int, int]:
        height, width = self.resized_sizes(torch.tensor(size)).tolist()
        return height, width

    def normalise(self, x: Tensor) -> Tensor:
        """(..., 3, H, W) RGB floats in 0..255 to the network's input."""
        caffe = self.convention == "caffe"
        mean, std = statistics(caffe, x.device)
        return ((x.flip(-3) if caffe else x) - mean) / std

    def __call__(
        self,
        images: Sequence[Tensor],
        sizes: Sequence[Sequence[int]] | None = None,
        canvas: Sequence[int] | None = None,
        device: torch.device | None = None,
    ) -> Tensor:
        """uint8 (3, H, W) images to one (N, 3, H, W) batch, each resized to its size, at the top left of `canvas`."""
        sizes = sizes or [self.resized_size(image.shape[1:]) for image in images]
        canvas = canvas or [max(side) for side in zip(*sizes, strict=True)]
        device = device or images[0].device
        batch = torch.zeros(len(images), *canvas, 3, device=device).permute(0, 3, 1, 2)
        for slot, image, (height, width) in zip(batch, images, sizes, strict=True):
            # The bytes travel at their original size: a tenth of the resized floats.
            x = to_device(image.permute(1, 2, 0), device)[None].permute(0, 3, 1, 2)
            shrinking = height < x.shape[2] or width < x.shape[3]
            antialias = shrinking and self.antialias
            if not (antialias and x.is_cpu and x.numel() > LARGE):  # a CPU shrinks a large photograph faster as bytes
                x = x.float()
            x = F.interpolate(x, (height, width), mode="bilinear", antialias=antialias)
            slot[:, :height, :width] = self.normalise(x[0].float())
        return batch


@cache
def statistics(caffe: bool, device: torch.device) -> tuple[Tensor, ...]:
    """The (3, 1, 1) mean and deviation, kept on the device."""
    values = (CAFFE_MEAN, CAFFE_STD) if caffe else (IMAGENET_MEAN, IMAGENET_STD)
    return torch.tensor(values, device=device)[..., None, None].unbind()
