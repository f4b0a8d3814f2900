"""The one sample type, and the data set that every format becomes."""

import functools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .contents import fingerprint
from .embedded import image_source
from .images import Size, decode

READING_THREADS = 4


@dataclass(frozen=True, eq=False)
class Objects:
    """The G objects in the image at `path`, with difficult and crowd ones included."""

    bbox: np.ndarray  # float32 (G, 4): y_min, x_min, y_max, x_max, 0-based, inside the image
    label: np.ndarray  # int64 (G,)
    difficult: np.ndarray  # bool (G,)
    crowd: np.ndarray  # bool (G,)
    path: Path


@dataclass(frozen=True, eq=False)
class Sample(Objects):
    image: np.ndarray  # uint8 (3, H, W), RGB: a view of a contiguous HWC array


@dataclass(frozen=True, eq=False)
class Annotation(Objects):
    size: Size  # of the image that the boxes were drawn on
    area: np.ndarray  # float64 (G,): COCO's own where it is stated, or else the box's


@dataclass(frozen=True, eq=False)
class Table:
    """The N images and B boxes of all splits, in flat arrays, which take far less memory than objects."""

    class_names: tuple[str, ...]
    paths: np.ndarray  # bytes (N,)
    files: np.ndarray  # (N,): equal where two rows are one image file
    contents: np.ndarray  # (N,): equal where two rows' images have the same bytes
    sizes: np.ndarray  # (N, 2)
    as_stored: np.ndarray  # (N,): the boxes were drawn without the EXIF rotation
    starts: np.ndarray  # (N + 1,): where each image's boxes begin
    bbox: np.ndarray  # (B, 4)
    label: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray
    area: np.ndarray
    image_ids: np.ndarray  # (N,): COCO's
    documents: np.ndarray  # (N,): each image's COCO file, as an index into `category_ids`, or -1
    category_ids: list[list[int | str | None]]  # for each COCO file, by label


class Dataset:
    """One split: some rows of a table."""

    def __init__(self, table: Table, rows: np.ndarray, split: str) -> None:
        self.table = table
        self.rows = rows
        self.split = split
        self.class_names = table.class_names
        self.sizes = table.sizes[rows]
        self.object_counts = table.starts[rows + 1] - table.starts[rows]

    def __repr__(self) -> str:
        return f"Dataset({self.split!r}, {len(self)} images, {len(self.class_names)} classes)"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Sample:
        found = self.annotation(index)
        return Sample(found.bbox, found.label, found.difficult, found.crowd, found.path, self.read(index))

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def annotation(self, index: int) -> Annotation:
        """An image's objects, without decoding it. The arrays are the caller's to change."""
        table, row = self.table, self.rows[index]
        boxes = slice(table.starts[row], table.starts[row + 1])
        bbox, label, difficult, crowd, area = (
            column[boxes].copy() for column in (table.bbox, table.label, table.difficult, table.crowd, table.area)
        )
        height, width = table.sizes[row].tolist()
        return Annotation(bbox, label, difficult, crowd, self._path(row), (height, width), area)

    def read(self, index: int, at_least: Size | None = None) -> np.ndarray:
        """The pixels that the boxes were drawn on. A large image may be shrunk, but not below `at_least`."""
        row = self.rows[index]
        needed = None if at_least is None else lambda _: at_least
        source = image_source(os.fsdecode(self.table.paths[row]))
        return decode(source, needed, self.table.as_stored[row])[0]

    def subset(self, indices: Sequence[int] | Sequence[bool] | np.ndarray) -> "Dataset":
        """The images at `indices`, in that order, or those that a mask of booleans selects."""
        return Dataset(self.table, self.rows[np.asarray(indices)] if len(indices) else self.rows[:0], self.split)

    def fingerprints(self) -> list[str | None]:
        """For each image, the first 16 hexadecimal digits of its SHA-256, or None if it cannot be read.

        Each call reads the files once, without decoding them.
        """
        shares = np.array_split(self.table.paths[self.rows], READING_THREADS)
        with ThreadPoolExecutor(READING_THREADS) as pool:
            parts = pool.map(lambda paths: [fingerprint(os.fsdecode(path)) for path in paths], shares)
            return [each for part in parts for each in part]

    def _path(self, row: int) -> Path:
        return Path(os.fsdecode(self.table.paths[row]))

    @functools.cached_property
    def paths(self) -> list[Path]:
        return [self._path(row) for row in self.rows]

    @functools.cached_property
    def category_ids(self) -> list[int | str | None] | None:
        """COCO's id for each label, or None for a class that the file lacks. None unless one file holds the split."""
        documents = np.unique(self.table.documents[self.rows])
        return self.table.category_ids[documents[0]] if len(documents) == 1 and documents[0] >= 0 else None

    @functools.cached_property
    def image_ids(self) -> list[int | str] | None:
        """COCO's id for each image, wherever there are `category_ids`."""
        return None if self.category_ids is None else self.table.image_ids[self.rows].tolist()
