"""Samples to the arguments of `train_step`, for PyTorch's own `DataLoader`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from ..dataset import Sample
from .batching import padded_targets, resized_boxes, targets_of

if TYPE_CHECKING:
    from torch import Tensor


class Preprocessor(Protocol):
    def resized_size(self, size: Sequence[int], /) -> tuple[int, int]: ...

    def __call__(self, images: Sequence["Tensor"], /) -> "Tensor": ...


class StepArguments(NamedTuple):
    imgs: "Tensor"  # (N, 3, H, W), resized, normalised and padded
    bboxes: "Tensor"  # (N, G, 4), in the resized images' pixels
    labels: "Tensor"  # (N, G); -1 pads
    scale: "Tensor"  # (N,)
    sizes: "Tensor"  # (N, 2), without padding
    ignore: "Tensor"  # (N, I, 4), the crowds


@dataclass(frozen=True)
class Collate:
    """A `collate_fn` whose batches go into `trainer.train_step(*batch)`. Give it the model's `preprocessor`."""

    preprocessor: Preprocessor

    def __call__(self, samples: Sequence[Sample]) -> StepArguments:
        import torch  # reading data needs none

        originals = np.array([sample.image.shape[1:] for sample in samples])
        sizes = np.array([self.preprocessor.resized_size(size) for size in originals.tolist()])
        targets = [
            targets_of(sample, resized_boxes(sample.bbox, original, size))
            for sample, original, size in zip(samples, originals, sizes, strict=True)
        ]
        bboxes, labels, crowds = padded_targets(targets)
        imgs = self.preprocessor([torch.from_numpy(sample.image) for sample in samples])
        scale = (sizes.max(1) / originals.max(1)).astype(np.float32)
        return StepArguments(imgs, *map(torch.from_numpy, (bboxes, labels, scale, sizes, crowds)))
