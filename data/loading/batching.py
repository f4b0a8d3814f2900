"""An epoch's batches. Order and augmentation follow from the seed and the epoch alone, so a run resumes exactly."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..dataset import Dataset
from .augment import Augmentation
from .prefetch import prefetch

DECODE_MARGIN = 2  # a large JPEG is decoded at no less than this times the size needed, which hides the shortcut
SHAPES_PER_DOUBLING = 8  # of the aspect ratio, when grouping images into batches


class Example(NamedTuple):
    """A training image at the size at which it was read, with boxes in the pixels of `size`."""

    index_in_dataset: int
    image: np.ndarray
    size: list[int]
    scale: float
    bbox: np.ndarray
    label: np.ndarray
    crowds: np.ndarray


class Batch(NamedTuple):
    examples: Sequence[Example]
    canvas: list[int]  # holds every image, however it was zoomed
    bboxes: np.ndarray  # (N, G, 4); empty boxes pad
    labels: np.ndarray  # (N, G); -1 pads
    crowds: np.ndarray  # (N, I, 4)


@dataclass(frozen=True)
class Batches:
    dataset: Dataset
    indices: np.ndarray  # of the images to use
    sizes: np.ndarray  # (len(dataset), 2): what each image is resized to
    batch_size: int = 1
    augmentation: Augmentation = field(default_factory=Augmentation)
    seed: int = 0
    workers: int = 0
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        return math.ceil(len(self.indices) / (self.batch_size * self.world_size))

    def plan(self, epoch: int) -> list[np.ndarray]:
        """This process's images for each step. Images of like shape go together, so that little is padding."""
        rng = np.random.default_rng([self.seed, epoch])
        order = rng.permutation(self.indices)
        shape = np.round(np.log2(self.sizes[order, 0] / self.sizes[order, 1]) * SHAPES_PER_DOUBLING)
        order = order[np.argsort(shape, kind="stable")]
        # Every process needs an image in the last step too, so a few may be used twice.
        order = np.concatenate([order, rng.choice(order, -len(order) % self.world_size)])
        length = self.batch_size * self.world_size
        starts = np.random.default_rng([self.seed, epoch, 0, 1]).permutation(len(self)) * length
        return [order[start : start + length][self.rank :: self.world_size] for start in starts]

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        plan = self.plan(epoch)[first_step:]
        indices = (int(index) for step in plan for index in step)
        examples = prefetch(lambda index: self.example(index, epoch), indices, self.workers, 16 + 2 * self.batch_size)
        for step in plan:
            batch = list(islice(examples, len(step)))
            yield Batch(
                batch,
                self.sizes[step].max(0).tolist(),
                stack_padded([example.bbox for example in batch], 0),
                stack_padded([example.label for example in batch], -1),
                stack_padded([example.crowds for example in batch], 0),
            )

    def example(self, index: int, epoch: int) -> Example:
        found, size = self.dataset.annotation(index), self.sizes[index]
        image = self.dataset.read(index, decode_size(size))
        rng = np.random.default_rng([self.seed, epoch, index, 2])
        image, bbox, visible, new_size = self.augmentation(image, found.bbox * np.tile(size / found.size, 2), size, rng)
        bbox, objects = bbox.astype(np.float32), visible & ~found.difficult & ~found.crowd
        scale = new_size.max() / max(found.size)
        return Example(index, image, new_size.tolist(), scale, bbox[objects], found.label[objects], bbox[found.crowd])


def decode_size(resized: Sequence[int] | np.ndarray) -> tuple[int, int]:
    """The least size at which to decode an image that will be resized to `resized`."""
    return DECODE_MARGIN * int(resized[0]), DECODE_MARGIN * int(resized[1])


def stack_padded(arrays: Sequence[np.ndarray], fill: int) -> np.ndarray:
    stacked = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked
