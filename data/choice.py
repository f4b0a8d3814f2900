"""Decides what is trained on and what is scored."""

import hashlib
import os

import numpy as np

from .dataset import Dataset, Table
from .errors import DataError
from .formats.folder import stem
from .formats.source import UNSPLIT

HELD_OUT_SHARE = 0.2

Rows = dict[str, list[int]]  # one set's rows of the table, by split


class Choice:
    """Train on trainval and score test where both exist; otherwise train on train, and score test or val."""

    def __init__(self, table: Table, sets: list[Rows], identity: np.ndarray) -> None:
        """Rows with the same number in `identity` are one image, which is never both trained on and scored."""
        self._table, self._identity = table, identity
        self.notes: list[str] = []
        self.nested = {frozenset(("trainval", part)) for part in ("train", "val")}
        names = sorted({name for rows in sets for name in rows}, key=lambda name: (name == "test", name))
        self.by_name = {name: self._join([rows.get(name, []) for rows in sets], name) for name in names}
        self.without_objects = self._drop_unscorable()
        sets = [{name: part for name, part in rows.items() if name in self.by_name} for rows in sets]
        # `offered` is the training split before the scored images are taken from it.
        self.offered, self.test, self.val = self._choose(sets)
        self.train = self.offered.subset(self._apart(self.offered, self.test, self.val or self.test))

    def _drop_unscorable(self) -> list[Dataset]:
        """A test or validation split without any object was never labelled, and has no score."""
        has_boxes = np.diff(self._table.starts) > 0
        empty = [
            name for name in ("val", "test") if name in self.by_name and not has_boxes[self.by_name[name].rows].any()
        ]
        return [self.by_name.pop(name) for name in empty] if has_boxes.any() else []

    def _choose(self, sets: list[Rows]) -> tuple[Dataset, Dataset, Dataset | None]:
        test = self.by_name.get("test") or self.by_name.get("val")
        chosen = [(rows, name) for rows in sets for name in self._training_splits(rows, test)]
        names = list(dict.fromkeys(name for _, name in chosen))
        train = self._join([rows[name] for rows, name in chosen], "+".join(names))
        if test is None or not len(train):
            whole = test or train
            return self._hold_out(
                whole, "no splits" if whole.split == UNSPLIT else f"no split apart from {whole.split!r}"
            )
        if not self._apart(train, test).any():
            return self._hold_out(test, f"every image of {train.split!r} is in {test.split!r} too")

        val = None if test.split == "test" and {"trainval", "val"}.intersection(names) else self.by_name.get("val")
        if val is not None and not self._apart(train, val, test).any():
            val = None
        if not {"train", "trainval"}.intersection(names):
            self.notes.append(f"no train split: training on {train.split!r}")
        return train, test, val

    def _training_splits(self, rows: Rows, test: Dataset | None) -> list[str]:
        usual = ("train", "trainval") if test is not None and test.split == "val" else ("trainval", "train")
        others = [name for name in rows if name not in ("test", "val")]
        if not others and "val" in rows and "test" in rows and not {"train", "trainval"}.intersection(self.by_name):
            return ["val"]
        return [name for name in usual if name in rows][:1] or others

    def _apart(self, dataset: Dataset, *others: Dataset) -> np.ndarray:
        """Which images of `dataset` are in none of `others`."""
        taken = self._identity[np.concatenate([other.rows for other in others])]
        return ~np.isin(self._identity[dataset.rows], taken)

    def _join(self, parts: list[list[int]], name: str) -> Dataset:
        rows = np.array(list(dict.fromkeys(row for part in parts for row in part)), np.int64)
        _, first, counts = np.unique(self._table.files[rows], return_index=True, return_counts=True)
        if (counts > 1).any():
            path = os.fsdecode(self._table.paths[rows[first[counts.argmax()]]])
            raise DataError(f"{path}: is annotated twice for {name!r}; give each set and annotation file only once")
        return Dataset(self._table, rows, name)

    def _hold_out(self, whole: Dataset, cause: str) -> tuple[Dataset, Dataset, None]:
        """Draw by a hash of the file's name: the same on any machine, and nearly the same after images are added."""
        names = [os.fsencode(stem(os.fsdecode(path))) for path in self._table.paths[whole.rows]]
        order = np.argsort([hashlib.sha256(name).hexdigest() for name in names], kind="stable")
        held = np.zeros(len(whole), bool)
        held[order[: max(1, round(len(whole) * HELD_OUT_SHARE))]] = True
        identity = self._identity[whole.rows]
        if np.isin(identity, identity[held]).all():  # something must be left to train on
            held &= identity != identity[order[-1]]
        offered, test = (
            Dataset(self._table, whole.rows[part], name if name not in self.by_name else spare)
            for part, name, spare in ((~held, "train", "remainder"), (held, "test", "holdout"))
        )
        train = offered.subset(self._apart(offered, test))
        self.nested |= {frozenset((name, part.split)) for name in self.by_name for part in (train, test)}
        self.by_name |= {train.split: train, test.split: test}
        verb = "is" if len(test) == 1 else "are"
        outcome = f"a fixed {len(test):,} of its {len(whole):,} images {verb} held out as {test.split!r}"
        outcome = outcome if len(test) else "one distinct image is too few to hold any out"
        self.notes.append(f"{cause}: {outcome}, leaving {len(train):,} as {train.split!r}")
        return offered, test, None
