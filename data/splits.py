"""Opens one data set or several."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .accounting import account_for_images
from .choice import Choice, Rows
from .dataset import Dataset
from .errors import DataError
from .findings import Findings
from .formats.classes import check_classes
from .formats.recognition import read_source
from .formats.source import Source
from .formats.validation import validate
from .images import PathLike
from .names import split_key


@dataclass(frozen=True, eq=False)
class Splits:
    paths: tuple[str, ...]  # as they were given
    format: str
    class_names: tuple[str, ...]
    by_name: dict[str, Dataset]
    train: Dataset  # what training uses; no image in it has the bytes of one in `test` or `val`
    test: Dataset  # what is scored by default
    val: Dataset | None
    train_with_twins: Dataset  # what `train` would be if copies of scored images were allowed in it
    notes: list[str]  # what was repaired, dropped, left out or held out, to be shown once
    findings: dict[str, dict[str, int]]  # the same in full: a count for each kind and file
    problems: list[str]  # what would have been an error, had the set been opened strictly
    nested: set[frozenset[str]]  # pairs of splits of which one contains the other by design

    def named(self, split: str) -> Dataset:
        """One split, by its name or another spelling of it."""
        name = split if split in self.by_name else split_key(split)
        if name not in self.by_name:
            raise DataError(f"{', '.join(self.paths)}: no split named {split!r}; found {', '.join(self.by_name)}")
        return self.by_name[name]


def open_dataset(path: PathLike | Sequence[PathLike], split: str, classes: Sequence[str] | None = None) -> Dataset:
    """One split of a data set, by name. See `open_splits`."""
    return open_splits(path, classes).named(split)


def open_splits(
    path: PathLike | Sequence[PathLike], classes: Sequence[str] | None = None, *, strict: bool = True
) -> Splits:
    """Every split of a data set, or of several joined.

    Args:
        classes: fixes the names and the order of the labels.
        strict: if false, a file with a problem is left out and named in `problems`, and the rest is opened if it can
            be. That is for reports: such a set is not fit to train on or to score.
    """
    paths = tuple(os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path))
    if not paths or "" in paths:
        raise DataError("no path to the data was given")
    classes = None if classes is None else check_classes(classes)
    findings = Findings()
    sources = [read_source(each, classes, findings) for each in paths]
    table = validate(sources, classes, findings, strict)

    sets = _rows_by_split(sources)
    choice = Choice(table, sets, table.contents)
    account_for_images(sources, choice, findings)
    has_twins = len(np.unique(table.contents)) < len(np.unique(table.files))
    return Splits(
        paths=paths,
        format="+".join(dict.fromkeys(source.format for source in sources)),
        class_names=table.class_names,
        by_name=choice.by_name,
        train=choice.train,
        test=choice.test,
        val=choice.val,
        train_with_twins=Choice(table, sets, table.files).train if has_twins else choice.train,
        notes=[*choice.notes, *findings.notes()],
        findings=findings.in_full(),
        problems=[problem for source in sources for problem in source.problems.errors],
        nested=choice.nested,
    )


def _rows_by_split(sources: list[Source]) -> list[Rows]:
    sets: list[Rows] = []
    first = 0
    for source in sources:
        sets.append({})
        for row, record in enumerate(source.records, first):
            for split in record.splits:
                sets[-1].setdefault(split, []).append(row)
        first += len(source.records)
    return sets
