"""An epoch's batches. Order and augmentation follow from the seed and the epoch alone, so a run resumes exactly."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..dataset import Annotation, Dataset, Objects
from .augment import Augmentation, cut_to
from .crops import crop_window, shows_in_whole
from .prefetch import prefetch

DECODE_MARGIN = 2  # a large image is shrunk to no less than this times the size needed, which hides the shortcut
SHAPES_PER_DOUBLING = 8  # of the aspect ratio, when grouping images into batches
KEPT_BYTES = 1 << 30  # of decoded images, where many crops are cut from each


Targets = tuple[np.ndarray, np.ndarray, np.ndarray]  # the boxes to learn, their labels, and the crowds' boxes


class Example(NamedTuple):
    """A training image at the size at which it was read, with boxes in the pixels of `size`."""

    image: np.ndarray
    canvas: np.ndarray  # its size if it had not been zoomed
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
    repeats: int = 1  # of each image in an epoch
    tile: int | None = None  # the side of the crops, which are not resized

    def __len__(self) -> int:
        return math.ceil(len(self.indices) * self.repeats / (self.batch_size * self.world_size))

    def plan(self, epoch: int) -> list[np.ndarray]:
        """This process's images for each step. Images of like shape go together, so that little is padding."""
        return [uses % len(self.sizes) for uses in self._uses(epoch)]

    def _uses(self, epoch: int) -> list[np.ndarray]:
        """The plan, in which each repeat of an image has its own number."""
        rng = np.random.default_rng([self.seed, epoch])
        order = rng.permutation((self.indices + len(self.sizes) * np.arange(self.repeats)[:, None]).ravel())
        heights, widths = self.sizes[order % len(self.sizes)].T
        shape = np.round(np.log2(heights / widths) * SHAPES_PER_DOUBLING)
        order = order[np.argsort(shape, kind="stable")]
        # Every process needs an image in the last step too, so a few may be used twice.
        order = np.concatenate([order, rng.choice(order, -len(order) % self.world_size)])
        length = self.batch_size * self.world_size
        starts = np.random.default_rng([self.seed, epoch, 0, 1]).permutation(len(self)) * length
        return [order[start : start + length][self.rank :: self.world_size] for start in starts]

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        plan = self._uses(epoch)[first_step:]
        uses = (int(use) for step in plan for use in step)
        examples = prefetch(lambda use: self.example(use, epoch), uses, self.workers, 16 + 2 * self.batch_size)
        for step in plan:
            batch = list(islice(examples, len(step)))
            targets = padded_targets([(example.bbox, example.label, example.crowds) for example in batch])
            yield Batch(batch, np.max([example.canvas for example in batch], 0).tolist(), *targets)

    def example(self, use: int, epoch: int) -> Example:
        index, rng = use % len(self.sizes), np.random.default_rng([self.seed, epoch, use, 2])
        found = self.dataset.annotation(index)
        image, bbox, shown, size, own_side = self._view(index, found, rng)
        image, bbox, visible, new_size = self.augmentation(image, bbox, size, rng)
        targets = targets_of(found, bbox, shown & visible)
        return Example(image, size, new_size.tolist(), new_size.max() / own_side, *targets)

    def _view(
        self, index: int, found: Annotation, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | bool, np.ndarray, int]:
        """The pixels, the boxes, which of them show, the size to resize to, and the long side before that."""
        if self.tile and (window := crop_window(found, self.tile, rng)) is not None:
            (top, left), (bottom, right), size = *window, window[1] - window[0]
            image = self._read_whole(index)[:, top:bottom, left:right]
            return image, *cut_to(found.bbox.reshape(-1, 2, 2) - window[0], size), size, size.max()
        size = self.sizes[index]
        bbox = resized_boxes(found.bbox, found.size, size)
        shown = shows_in_whole(bbox) if self.tile else True
        return self.dataset.read(index, decode_size(size)), bbox, shown, size, max(found.size)

    @cached_property
    def _read_whole(self) -> Callable[[int], np.ndarray]:
        return lru_cache(KEPT_BYTES // int(3 * self.dataset.sizes.prod(1).max()))(self.dataset.read)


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
