"""Opens one data set or several, and decides what is trained on and what is scored."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .dataset import Dataset, Table
from .errors import DataError, Problems
from .formats.folder import stem
from .formats.recognition import read_source
from .formats.source import UNSPLIT, Findings
from .formats.validation import check_classes, validate
from .images import PathLike
from .names import split_named

HELD_OUT_SHARE = 0.2

Rows = dict[str, list[int]]  # one set's rows of the table, by split


@dataclass(frozen=True, eq=False)
class Splits:
    format: str
    class_names: tuple[str, ...]
    by_name: dict[str, Dataset]
    train: Dataset  # what training uses
    test: Dataset  # what is scored by default; it shares no image with `train`
    val: Dataset | None  # a validation split that shares no image with `train`
    notes: list[str]  # what was repaired, dropped, left out or held out, to be shown once
    findings: dict[str, dict[str, int]]  # the same in full: a count for each kind and file
    nested: set[frozenset[str]]  # pairs of splits of which one contains the other by design


def open_dataset(path: PathLike | Sequence[PathLike], split: str, classes: Sequence[str] | None = None) -> Dataset:
    """One split of a VOC, COCO or YOLO data set, by name. See `open_splits`."""
    by_name = open_splits(path, classes).by_name
    name = split if split in by_name else split_named(split) or split.lower()
    if name not in by_name:
        where = ", ".join(map(str, _paths(path)))
        raise DataError(f"{where}: no split named {split!r}; found {', '.join(by_name)}")
    return by_name[name]


def open_splits(path: PathLike | Sequence[PathLike], classes: Sequence[str] | None = None) -> Splits:
    """Every split of a data set, or of several joined. `classes` fixes the names and the order of the labels."""
    classes = None if classes is None else check_classes(classes)
    problems, findings = Problems(), Findings()
    sources = [read_source(each, classes, problems, findings) for each in _paths(path)]
    table = validate(sources, classes, problems, findings)

    sets: list[Rows] = []
    offset = 0
    for source in sources:
        sets.append({name: [offset + row for row in rows] for name, rows in source.splits.items()})
        offset += len(source.records)
    chooser = _Chooser(table, sets, findings)
    train, test, val = chooser.choose()
    return Splits(
        format="+".join(dict.fromkeys(source.format for source in sources)),
        class_names=table.class_names,
        by_name=chooser.by_name,
        train=train,
        test=test,
        val=val,
        notes=[*chooser.notes, *findings.lines()],
        findings=findings.counts,
        nested=chooser.nested,
    )


def _paths(path: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    paths = [path] if isinstance(path, str | os.PathLike) else path
    if not paths or "" in paths:
        raise DataError("no path to the data was given")
    return paths


class _Chooser:
    """Train on trainval and score test where both exist; otherwise train on train, and score test or val."""

    def __init__(self, table: Table, sets: list[Rows], findings: Findings) -> None:
        self.table, self.sets, self.findings = table, sets, findings
        self.notes: list[str] = []
        self.nested = {frozenset(("trainval", part)) for part in ("train", "val")}
        names = sorted({name for rows in sets for name in rows}, key=lambda name: (name == "test", name))
        self.by_name = {name: self._join([rows.get(name, []) for rows in sets], name) for name in names}

    def choose(self) -> tuple[Dataset, Dataset, Dataset | None]:
        test = self.by_name.get("test") or self.by_name.get("val")
        chosen = [(rows, name) for rows in self.sets for name in self._training_splits(rows, test)]
        names = list(dict.fromkeys(name for _, name in chosen))
        train = self._join([rows[name] for rows, name in chosen], "+".join(names))
        if test is None or not self._apart(train, test).any():
            return *self._hold_out(test or train), None

        val = None if test.split == "test" and {"trainval", "val"}.intersection(names) else self.by_name.get("val")
        if val is not None and not self._apart(train, val, test).any():
            val = None
        keep = self._apart(train, test, val or test)
        for row in train.rows[~keep]:
            self.findings.add("images left out of training, as they are scored", os.fsdecode(self.table.paths[row]))
        if not {"train", "trainval"}.intersection(names):
            self.notes.append(f"no train split: training on {train.split!r}")
        train = Dataset(self.table, train.rows[keep], train.split)
        for name, other in self.by_name.items():
            if name != "val" and (unused := self._apart(other, train, test, val or test).sum()):
                self.notes.append(f"{unused:,} images of the split {name!r} are neither trained on nor scored")
        return train, test, val

    def _training_splits(self, rows: Rows, test: Dataset | None) -> list[str]:
        usual = ("train", "trainval") if test is not None and test.split == "val" else ("trainval", "train")
        others = [name for name in rows if name not in ("test", "val")]
        if not others and "val" in rows and "test" in rows and not {"train", "trainval"}.intersection(self.by_name):
            return ["val"]
        return [name for name in usual if name in rows][:1] or others

    def _apart(self, dataset: Dataset, *others: Dataset) -> np.ndarray:
        """Which images of `dataset` are in none of `others`."""
        files = self.table.files
        return ~np.isin(files[dataset.rows], np.concatenate([files[other.rows] for other in others]))

    def _join(self, parts: list[list[int]], name: str) -> Dataset:
        rows = np.array(list(dict.fromkeys(row for part in parts for row in part)), np.int64)
        _, first, counts = np.unique(self.table.files[rows], return_index=True, return_counts=True)
        if (counts > 1).any():
            path = os.fsdecode(self.table.paths[rows[first[counts.argmax()]]])
            raise DataError(f"{path}: is annotated twice for {name!r}; give each set and annotation file only once")
        return Dataset(self.table, rows, name)

    def _hold_out(self, whole: Dataset) -> tuple[Dataset, Dataset]:
        """Draw by a hash of the file's name: the same on any machine, and nearly the same after images are added."""
        names = [os.fsencode(stem(os.fsdecode(path))) for path in self.table.paths[whole.rows]]
        order = np.argsort([hashlib.sha256(name).hexdigest() for name in names], kind="stable")
        count = min(max(1, round(len(whole) * HELD_OUT_SHARE)), len(whole) - 1)
        train, test = (
            Dataset(self.table, whole.rows[np.sort(part)], name if name not in self.by_name else spare)
            for part, name, spare in ((order[count:], "train", "remainder"), (order[:count], "test", "holdout"))
        )
        self.nested |= {frozenset((name, part.split)) for name in self.by_name for part in (train, test)}
        self.by_name |= {train.split: train, test.split: test}
        cause = "no splits" if whole.split == UNSPLIT else f"no split apart from {whole.split!r}"
        self.notes.append(
            f"{cause}: a fixed {len(test):,} of its {len(whole):,} images are held out as {test.split!r}, "
            f"and the other {len(train):,} are {train.split!r}"
        )
        return train, test
