"""What every format's reader yields: annotations as the files state them, not yet validated."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import MAX_BOXES, Problems
from ..findings import Findings
from ..images import Size
from .folder import Folder

UNSPLIT = "all"
FAULTY = "as {it has|they have} a problem"
EXPORT_ADVICE = "export the labels as VOC XML, COCO JSON, YOLO text, LabelMe JSON or CVAT XML for images"


class Box(NamedTuple):
    """Corners are 0-based."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float
    difficult: bool = False
    crowd: bool = False
    area: float = float("nan")


@dataclass(slots=True)
class Record:
    """One image's annotation."""

    file: str
    image: str = ""
    size: Size | None = None  # as the annotation states it
    image_id: int | str | None = None
    splits: Sequence[str] = ()
    fractions: bool = False  # coordinates are fractions of the image's sides
    names: list[str] = field(default_factory=list)
    boxes: list[float] = field(default_factory=list)  # the fields of each Box, end to end

    def add(self, name: str, box: Box) -> None:
        if len(self.names) == MAX_BOXES:
            raise ValueError(f"over the limit of {MAX_BOXES:,} boxes in one image")
        self.names.append(name)
        self.boxes += box


@dataclass
class Source:
    """One data set, filled in by its reader."""

    folder: Folder
    problems: Problems
    findings: Findings
    classes: Sequence[str] | None = None  # as the user gave them
    format: str = ""
    records: list[Record] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # why an image has no record, if not for want of a label
    class_lists: list[list[str]] = field(default_factory=list)  # the classes that each file declares, in order
    category_ids: dict[str, list[tuple[str, int | str]]] = field(default_factory=dict)  # COCO's, by file, with names

    def add(self, record: Record, splits: Sequence[str] | None = None) -> None:
        """Put a record in `splits`, or else in the one that its folders name."""
        record.splits = splits or (self.folder.split_of(record.image) or self.folder.split_of(record.file) or UNSPLIT,)
        self.records.append(record)


def number(value: object, what: str) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(f"{what} is {'missing' if value is None else f'{value!r:.40}, not a number'}") from None


def stated_size(height: object, width: object) -> Size | None:
    """None where a tool had no size to write, and put 0 or a word or nothing."""
    try:
        size = round(number(height, "height")), round(number(width, "width"))
    except (ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def text(value: object, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{what} is missing or is not text")
    return str(value).strip()


def flag(value: object, what: str) -> bool:
    word = str(value).strip().lower()
    if word in ("0", "", "none", "false", "no", "unspecified"):
        return False
    return word in ("true", "yes") or number(value, what) > 0
