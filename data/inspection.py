"""What a data set holds, and what is wrong with it."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .dataset import READING_THREADS, Dataset
from .errors import ImageError
from .splits import Splits


def inspect_splits(splits: Splits) -> dict[str, Any]:
    """Counts, repairs and images shared between splits, ready for JSON."""
    return {
        "format": splits.format,
        "images": len(np.unique(splits.train.table.files)),
        "classes": list(splits.class_names),
        "train": splits.train.split,
        "test": splits.test.split,
        "val": None if splits.val is None else splits.val.split,
        "splits": {name: _counts(dataset) for name, dataset in splits.by_name.items()},
        "problems": splits.problems,
        "notes": splits.notes,
        "findings": splits.findings,
        "shared": _shared(splits),
    }


def find_unreadable(dataset: Dataset) -> dict[int, str]:
    """Decode every image, and give the error for each index that fails."""

    def check(first: int) -> dict[int, str]:
        errors = {}
        for index in range(first, min(first + 64, len(dataset))):
            try:
                dataset.read(index, at_least=(1, 1))  # a shrunk JPEG is still decoded to its last byte
            except ImageError as error:
                errors[index] = str(error)
        return errors

    with ThreadPoolExecutor(READING_THREADS) as pool:
        return {index: error for part in pool.map(check, range(0, len(dataset), 64)) for index, error in part.items()}


def _counts(dataset: Dataset) -> dict[str, Any]:
    table = dataset.table
    boxes_per_image = np.diff(table.starts)
    own = np.repeat(np.isin(np.arange(len(boxes_per_image)), dataset.rows), boxes_per_image)
    per_class = np.bincount(table.label[own], minlength=len(table.class_names))
    return {
        "images": len(dataset),
        "background": int((boxes_per_image[dataset.rows] == 0).sum()),
        "boxes": int(own.sum()),
        "difficult": int(table.difficult[own].sum()),
        "crowd": int(table.crowd[own].sum()),
        "classes": dict(zip(table.class_names, per_class.tolist(), strict=True)),
    }


def _shared(splits: Splits) -> list[dict[str, Any]]:
    """For each pair of splits with images in common: the files in both, and pairs of files with the same bytes."""
    table = splits.train.table
    paths = [os.fsdecode(path) for path in table.paths]
    contents = table.contents
    shared = []
    for first, second in itertools.combinations(splits.by_name.values(), 2):
        if frozenset((first.split, second.split)) in splits.nested:
            continue
        in_both = np.isin(table.files[first.rows], table.files[second.rows])
        twins = dict(zip(contents[second.rows].tolist(), second.rows.tolist(), strict=True))
        copied = first.rows[~in_both & np.isin(contents[first.rows], contents[second.rows])]
        if in_both.any() or len(copied):
            shared.append(
                {
                    "splits": [first.split, second.split],
                    "same_file": [paths[row] for row in first.rows[in_both]],
                    "same_bytes": [[paths[row], paths[twins[contents[row]]]] for row in copied],
                }
            )
    return shared
