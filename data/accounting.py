"""The one check that no image goes missing: each is trained on, scored, or counted in a note with the reason."""

import os
from collections.abc import Iterator

import numpy as np

from .choice import Choice
from .dataset import Dataset
from .findings import Findings
from .formats.folder import kind_of
from .formats.source import UNSPLIT, Source


def account_for_images(sources: list[Source], choice: Choice, findings: Findings) -> None:
    scored = [choice.test] if choice.val is None else [choice.test, choice.val]
    done = {image for dataset in (choice.train, *scored) for image in _images(dataset)}
    dropped = choice.offered.subset(~np.isin(choice.offered.rows, choice.train.rows))
    for image in _images(dropped):
        what = "{it is|they are}" if image in done else "{its copy is|their copies are}"
        findings.add(f"{{image|images}} left out of training, as {what} scored", image)
    done.update(_images(dropped))

    for image, reason in _reasons(sources, choice):
        if image not in done:
            done.add(image)
            findings.add(f"{{image|images}} {reason}", image)


def _images(dataset: Dataset) -> list[str]:
    return [os.fsdecode(path) for path in dataset.table.paths[dataset.rows].tolist()]


def _reasons(sources: list[Source], choice: Choice) -> Iterator[tuple[str, str]]:
    """Every image, with what to say if it is not used. The first reason for an image is the most telling."""
    for dataset in choice.without_objects:
        yield from ((image, f"left out, as the split {dataset.split!r} has no objects") for image in _images(dataset))
    for name, dataset in choice.by_name.items():
        where = "outside the splits" if name == UNSPLIT else f"of the split {name!r}"
        yield from ((image, f"{where}, neither trained on nor scored") for image in _images(dataset))
    for source in sources:
        for image, reason in (source.left_out | source.folder.passed_over).items():
            if kind_of(image) == "image" or image in source.left_out:
                yield image, f"left out, {reason}"
        yield from ((image, "left out, with no annotation") for image in source.folder.files["image"])
        yield from ((image, "left out, of a type that is not read") for image in source.folder.files["unread image"])
