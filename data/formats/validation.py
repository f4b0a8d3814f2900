"""Checks and repairs the records of any format, and packs them into a table."""

import functools
import itertools
import os
from collections.abc import Sequence

import numpy as np

from ..dataset import Table
from ..errors import DataError, ImageError, Problems, TooManyPixels, abridge
from ..images import Size, read_sizes
from ..names import class_key
from .folder import parent
from .source import Box, Findings, Record, Source

_ROUNDING = 0.05  # pixels by which a box may overhang, through rounded decimals, without a mention
_UNKNOWN_SIZE = (600, 800)


def validate(sources: list[Source], classes: Sequence[str] | None, problems: Problems, findings: Findings) -> Table:
    """One table with a row for each record, in order. Raises the problems found here or by the readers."""
    records = [record for source in sources for record in source.records]
    class_names = tuple(classes or _class_names(sources))
    labels = {class_key(name): label for label, name in enumerate(class_names)}
    label = _labels(records, labels, class_names, problems)
    frames = [_frame(record, problems, findings) for record in records]
    problems.refuse()

    sizes = np.array([size for size, _ in frames], np.int64)
    owner = np.repeat(np.arange(len(records)), [len(record.names) for record in records])
    values = itertools.chain.from_iterable(record.boxes for record in records)
    boxes = np.fromiter(values, np.float64, len(owner) * len(Box._fields)).reshape(-1, len(Box._fields))
    with np.errstate(all="ignore"):
        bbox, keep = _repair(boxes[:, [1, 0, 3, 2]], sizes[owner], owner, records, findings)
    bbox, (difficult, crowd, area) = bbox[keep], boxes[keep, 4:].T

    category_ids = sources[0].category_ids if len(sources) == 1 else {}
    documents = {file: index for index, file in enumerate(category_ids)}
    return Table(
        class_names=class_names,
        paths=np.array([os.fsencode(record.image) for record in records]),
        files=_file_numbers(records),
        sizes=sizes,
        as_stored=np.array([as_stored for _, as_stored in frames]),
        starts=np.searchsorted(owner[keep], np.arange(len(records) + 1)),
        bbox=bbox,
        label=label[keep],
        difficult=difficult > 0,
        crowd=crowd > 0,
        area=np.where(np.isfinite(area) & (area > 0), area, (bbox[:, 2:] - bbox[:, :2]).prod(1, dtype=np.float64)),
        image_ids=np.array([record.image_id for record in records], object),
        documents=np.array([documents.get(record.file, -1) for record in records]),
        category_ids=[[ids.get(key) for key in labels] for ids in category_ids.values()],
    )


def check_classes(classes: Sequence[str]) -> list[str]:
    names = [name.strip() for name in ([classes] if isinstance(classes, str) else classes)]
    if not names or not all(names) or len(set(map(class_key, names))) < len(names):
        raise DataError(f"classes must have distinct names that are not empty, but are: {abridge(names)}")
    return names


def _class_names(sources: list[Source]) -> list[str]:
    """The declared classes in their order, then any others sorted; each in its first spelling."""
    declared = [name for source in sources for name in source.class_names]
    used = dict.fromkeys(name for source in sources for record in source.records for name in record.names)
    spellings: dict[str, str] = {}
    for name in *declared, *sorted(used, key=class_key):
        spellings.setdefault(class_key(name), name)
    return list(spellings.values())


def _labels(records: list[Record], labels: dict[str, int], names: tuple[str, ...], problems: Problems) -> np.ndarray:
    label_of = functools.cache(lambda name: labels.get(class_key(name), -1))
    known = abridge(names)
    found: list[int] = []
    for record in records:
        own = list(map(label_of, record.names))
        if -1 in own:
            for name in record.names:
                if label_of(name) < 0:
                    problems.add(record.file, f"the class {name!r:.80} is not one of: {known}")
        found += own
    return np.array(found, np.int64)


def _frame(record: Record, problems: Problems, findings: Findings) -> tuple[Size, bool]:
    """The size of the image that the boxes were drawn on, and whether that is the stored one, not the upright one."""
    try:
        upright, stored = read_sizes(record.image)
    except TooManyPixels as error:
        problems.add_error(error)
        return _UNKNOWN_SIZE, False
    except ImageError:
        findings.add("images with an unreadable header", record.image)
        return record.size if record.size and max(record.size) < 1 << 20 else _UNKNOWN_SIZE, False
    if record.size is None or record.size == upright:
        return upright, False
    if record.size == stored:
        findings.add("images left unrotated, as their boxes were drawn on the stored pixels", record.image)
        return stored, True
    if record.names:
        # Either the image was resized after labelling or the stated size is wrong, and each needs other boxes.
        problems.add(
            record.file,
            f"states a size of {record.size[1]}x{record.size[0]}, but {record.image} is {upright[1]}x{upright[0]}; "
            "restore the image that was labelled, or correct the size if the boxes fit this one",
        )
    return upright, False


def _repair(
    stated: np.ndarray, sizes: np.ndarray, owner: np.ndarray, records: list[Record], findings: Findings
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes (B, 4) in pixels, sorted and clipped to their images' `sizes` (B, 2), and which of them to keep."""
    limits = np.tile(sizes, 2)
    fractions = np.array([record.fractions for record in records])[owner]
    stated[fractions] *= limits[fractions]
    if len(stated) and (np.abs(stated) <= 1).all() and (stated % 1).any():
        raise DataError(f"{records[owner[0]].file}: coordinates must be pixels, but all of the set's are within 0 to 1")

    ordered = np.hstack([np.minimum(stated[:, :2], stated[:, 2:]), np.maximum(stated[:, :2], stated[:, 2:])])
    bbox = ordered.clip(0, limits).astype(np.float32)
    finite = np.isfinite(stated).all(1)
    has_area = finite & (ordered[:, 2:] > ordered[:, :2]).all(1)
    keep = has_area & (bbox[:, 2:] > bbox[:, :2]).all(1)
    for what, affected in {
        "boxes with swapped corners, sorted": keep & (ordered != stated).any(1),
        "boxes clipped to the image": keep & (np.abs(bbox - ordered) > _ROUNDING).any(1),
        "boxes with NaN or infinite corners, dropped": ~finite,
        "boxes of zero area, dropped": finite & ~has_area,
        "boxes outside the image, dropped": has_area & ~keep,
    }.items():
        for row, count in zip(*np.unique(owner[affected], return_counts=True), strict=True):
            findings.add(what, records[row].file, int(count))
    return bbox, keep


def _file_numbers(records: list[Record]) -> np.ndarray:
    """Number the image files, seeing through linked folders."""
    real = functools.cache(os.path.realpath)
    numbers: dict[tuple[str, str], int] = {}
    keys = ((real(parent(record.image)), os.path.basename(record.image)) for record in records)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
