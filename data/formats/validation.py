"""Checks and repairs the records of any format, and packs them into a table."""

import functools
import itertools
import os
from collections.abc import Sequence

import numpy as np

from ..contents import content_numbers
from ..dataset import Table
from ..embedded import image_source
from ..errors import DataError, ImageError, Problems, TooManyPixels
from ..findings import Findings
from ..images import Size, read_sizes
from .classes import Classes
from .folder import parent
from .source import FAULTY, Box, Record, Source

_ROUNDING = 0.05  # pixels by which a box may overhang, through rounded decimals, without a mention
_UNKNOWN_SIZE = (600, 800)


def validate(sources: list[Source], given: Sequence[str] | None, findings: Findings, strict: bool) -> Table:
    """One table with a row for each sound record, in order. If `strict`, raises the problems found so far."""
    classes = Classes(sources, given)
    classes.note_merges(findings)
    frames = [frame for source in sources for frame in _frames(source, classes)]
    records = [record for source in sources for record in source.records]
    if strict or not records:
        Problems(source.problems for source in sources).refuse()

    sizes = np.array([size for size, _ in frames], np.int64)
    owner = np.repeat(np.arange(len(records)), [len(record.names) for record in records])
    values = itertools.chain.from_iterable(record.boxes for record in records)
    boxes = np.fromiter(values, np.float64, len(owner) * len(Box._fields)).reshape(-1, len(Box._fields))
    with np.errstate(all="ignore"):
        bbox, keep = _repair(boxes[:, [1, 0, 3, 2]], sizes[owner], owner, records, findings)
    label = np.array([classes.labels[name] for record in records for name in record.names], np.int64)
    kind = label * 4 + (boxes[:, 4] > 0) * 2 + (boxes[:, 5] > 0)  # with the difficult and crowd flags
    repeated = keep & _repeats(bbox, owner * (4 * len(classes.names)) + kind)
    _count("repeated {box|boxes} dropped", owner[repeated], records, findings)
    keep &= ~repeated
    bbox, (difficult, crowd, area) = bbox[keep], boxes[keep, 4:].T

    category_ids = sources[0].category_ids if len(sources) == 1 else {}
    documents = {file: index for index, file in enumerate(category_ids)}
    return Table(
        class_names=classes.names,
        paths=np.array([os.fsencode(record.image) for record in records]),
        files=_file_numbers(records),
        contents=content_numbers([record.image for record in records]),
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
        category_ids=[_category_ids(ids, classes) for ids in category_ids.values()],
    )


def _frames(source: Source, classes: Classes) -> list[tuple[Size, bool]]:
    """The frame of each record. Those with a problem are taken from the source."""
    frames, sound = [], []
    for record in source.records:
        unknown = [name for name in record.names if name not in classes.labels]
        for name in dict.fromkeys(unknown):
            source.problems.add(record.file, classes.why_not(name))
        if (frame := _frame(record, source.problems, source.findings)) and not unknown:
            frames.append(frame)
            sound.append(record)
        else:
            source.left_out[record.image] = FAULTY
    source.records = sound
    return frames


def _frame(record: Record, problems: Problems, findings: Findings) -> tuple[Size, bool] | None:
    """The size of the image that the boxes were drawn on, and whether that is the stored one, not the upright one."""
    try:
        upright, stored = read_sizes(image_source(record.image))
    except TooManyPixels as error:
        problems.add_error(error)
        return None
    except ImageError:
        findings.add("{image|images} with an unreadable header", record.image)
        return record.size if record.size and max(record.size) < 1 << 20 else _UNKNOWN_SIZE, False
    if record.size == stored != upright:
        findings.add("{image|images} left unrotated, as the boxes were drawn on the stored pixels", record.image)
        return stored, True
    if record.size is None or record.size == upright or not record.names:
        return upright, False
    # Either the image was resized after labelling or the stated size is wrong, and each needs other boxes.
    problems.add(
        record.file,
        f"states a size of {record.size[1]}x{record.size[0]}, but {record.image} is {upright[1]}x{upright[0]}; "
        "restore the image that was labelled, or correct the size if the boxes fit this one",
    )
    return None


def _category_ids(stated: list[tuple[str, int | str]], classes: Classes) -> list[int | str | None]:
    """One COCO file's id for each label."""
    ids = {classes.find(name): id_ for name, id_ in reversed(stated)}
    return [ids.get(label) for label in range(len(classes.names))]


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
        "{box|boxes} with swapped corners, sorted": keep & (ordered != stated).any(1),
        "{box|boxes} clipped to the image": keep & (np.abs(bbox - ordered) > _ROUNDING).any(1),
        "{box|boxes} with NaN or infinite corners, dropped": ~finite,
        "{box|boxes} of zero area, dropped": finite & ~has_area,
        "{box|boxes} outside the image, dropped": has_area & ~keep,
    }.items():
        _count(what, owner[affected], records, findings)
    return bbox, keep


def _repeats(bbox: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """Which boxes have the corners and the kind of an earlier one."""
    corners = np.ascontiguousarray(bbox).view(np.int64)  # two columns sort faster than four
    order = np.lexsort((*corners.T, kind))
    repeats = np.zeros(len(bbox), bool)
    repeats[order[1:]] = (np.diff(kind[order]) == 0) & (corners[order[1:]] == corners[order[:-1]]).all(1)
    return repeats


def _count(what: str, owners: np.ndarray, records: list[Record], findings: Findings) -> None:
    for row, count in zip(*np.unique(owners, return_counts=True), strict=True):
        findings.add(what, records[row].file, int(count))


def _file_numbers(records: list[Record]) -> np.ndarray:
    """Number the image files, seeing through linked folders."""
    real = functools.cache(os.path.realpath)
    numbers: dict[tuple[str, str], int] = {}
    keys = ((real(parent(record.image)), os.path.basename(record.image)) for record in records)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
