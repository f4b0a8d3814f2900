"""An epoch's batches. Order and augmentation follow from the seed and the epoch alone, so a run resumes exactly."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..dataset import Dataset, Objects
from .augment import Augmentation
from .prefetch import prefetch

DECODE_MARGIN = 2  # a large image is shrunk to no less than this times the size needed, which hides the shortcut
SHAPES_PER_DOUBLING = 8  # of the aspect ratio, when grouping images into batches


Targets = tuple[np.ndarray, np.ndarray, np.ndarray]  # the boxes to learn, their labels, and the crowds' boxes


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
            targets = padded_targets([(example.bbox, example.label, example.crowds) for example in batch])
            yield Batch(batch, self.sizes[step].max(0).tolist(), *targets)

    def example(self, index: int, epoch: int) -> Example:
        found, size = self.dataset.annotation(index), self.sizes[index]
        image = self.dataset.read(index, decode_size(size))
        rng = np.random.default_rng([self.seed, epoch, index, 2])
        bbox = resized_boxes(found.bbox, found.size, size)
        image, bbox, visible, new_size = self.augmentation(image, bbox, size, rng)
        scale = new_size.max() / max(found.size)
        return Example(index, image, new_size.tolist(), scale, *targets_of(found, bbox, visible))


def resized_boxes(bbox: np.ndarray, size: Sequence[int], new_size: Sequence[int]) -> np.ndarray:
    return bbox * np.tile(np.divide(new_size, size), 2)


def targets_of(found: Objects, bbox: np.ndarray, visible: np.ndarray | bool = True) -> Targets:
    """What an image teaches, with its objects moved to `bbox`. Difficult objects are left out."""
    bbox, learnt = bbox.astype(np.float32), visible & ~found.difficult & ~found.crowd
    return bbox[learnt], found.label[learnt], bbox[found.crowd]


def padded_targets(targets: Sequence[Targets]) -> Targets:
    bboxes, labels, crowds = zip(*targets, strict=True)
    return stack_padded(bboxes, 0), stack_padded(labels, -1), stack_padded(crowds, 0)


def decode_size(resized: Sequence[int] | np.ndarray) -> tuple[int, int]:
    """The least size at which to decode an image that will be resized to `resized`."""
    return DECODE_MARGIN * int(resized[0]), DECODE_MARGIN * int(resized[1])


def stack_padded(arrays: Sequence[np.ndarray], fill: int) -> np.ndarray:
    stacked = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return stacked
