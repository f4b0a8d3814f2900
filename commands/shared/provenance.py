"""Keeping what a model was trained on apart from what it is scored on. Images are known by their bytes."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import data, model, utils
from .console import say
from .datasets import usable_images


@dataclass(frozen=True)
class TrainingImages:
    dataset: data.Dataset
    indices: np.ndarray  # of those that can be read
    notes: list[str]
    fingerprints: list[str]

    @classmethod
    def of(cls, dataset: data.Dataset) -> "TrainingImages":
        indices, notes = usable_images(dataset)
        return cls(dataset, indices, notes, known(dataset.subset(indices).fingerprints()))

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(sorted(self.fingerprints)).encode()).hexdigest()[:16]


def resumed_images(splits: data.Splits, run: dict[str, Any]) -> TrainingImages:
    """The images that a run began with. In format version 1 it knows only their number, which may count twins."""
    count = run["epoch_shape"]["images"]
    for dataset in dict.fromkeys([splits.train, splits.train_with_twins]):
        images = TrainingImages.of(dataset)
        if len(images.indices) == count and run.get("images", images.digest) == images.digest:
            return images
    raise utils.UsageError(
        f"--resume needs the run's own data: the training split is no longer the {utils.counted(count, 'image')} "
        "that it began with. Restore them, or start a new --env with --load-path"
    )


def assume_trained_on(splits: data.Splits, net: model.FasterRCNN) -> None:
    """For a run of format version 1, on its own data: it has no record, and it trained on copies of scored images."""
    if not net.trained_on and splits.train_with_twins is not splits.train:
        net.trained_on = frozenset(known(splits.train_with_twins.fingerprints()))


def unseen_part(dataset: data.Dataset, net: model.FasterRCNN) -> data.Dataset:
    seen = were_trained_on(dataset, net)
    if not seen.any():
        return dataset
    say(f"left out of scoring: {seen_text(dataset, seen)}")
    return dataset.subset(~seen)


def note_seen_part(dataset: data.Dataset, net: model.FasterRCNN) -> None:
    if (seen := were_trained_on(dataset, net)).any():
        say(f"the score includes {seen_text(dataset, seen)}")


def were_trained_on(dataset: data.Dataset, net: model.FasterRCNN) -> np.ndarray:
    if not net.trained_on:
        return np.zeros(len(dataset), bool)
    return np.array([fingerprint in net.trained_on for fingerprint in dataset.fingerprints()], bool)


def seen_text(dataset: data.Dataset, seen: np.ndarray) -> str:
    count, example = utils.counted(int(seen.sum()), "image"), dataset.paths[seen.argmax()].name
    return f"{count} of {dataset.split!r} that the model was trained on, such as {example}"


def known(fingerprints: Iterable[str | None]) -> list[str]:
    return [fingerprint for fingerprint in fingerprints if fingerprint is not None]
