"""What every format's reader yields: annotations as the files state them, not yet validated."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import MAX_BOXES, Problems, abridge
from ..images import Size
from .folder import Folder

UNSPLIT = "all"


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
    fractions: bool = False  # coordinates are fractions of the image's sides
    names: list[str] = field(default_factory=list)
    boxes: list[float] = field(default_factory=list)  # the fields of each Box, end to end

    def add(self, name: str, box: Box) -> None:
        if len(self.names) == MAX_BOXES:
            raise ValueError(f"over the limit of {MAX_BOXES:,} boxes in one image")
        self.names.append(name)
        self.boxes += box


class Findings:
    """What was repaired, dropped or left out: `counts[what][file]`."""

    def __init__(self) -> None:
        self.counts: dict[str, dict[str, int]] = {}

    def add(self, what: str, file: str, count: int = 1) -> None:
        files = self.counts.setdefault(what, {})
        files[file] = files.get(file, 0) + count

    def lines(self) -> list[str]:
        lines = []
        for what, files in self.counts.items():
            named = [file if count == 1 else f"{file} ({count:,})" for file, count in files.items()]
            lines.append(f"{what} ({sum(files.values()):,}): {abridge(named)}")
        return lines


@dataclass
class Source:
    """One data set, filled in by its reader."""

    folder: Folder
    problems: Problems
    findings: Findings
    format: str = ""
    records: list[Record] = field(default_factory=list)
    splits: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # indices into `records`
    class_names: list[str] = field(default_factory=list)  # those declared, in order
    category_ids: dict[str, dict[str, int | str]] = field(default_factory=dict)  # COCO's, by file and class key

    def add(self, record: Record, splits: list[str] | None = None) -> None:
        """Put a record in `splits`, or else in the one that its folders name."""
        for split in splits or [self.folder.split_of(record.image) or self.folder.split_of(record.file) or UNSPLIT]:
            self.splits[split].append(len(self.records))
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


def flag(value: object, what: str) -> bool:
    word = str(value).strip().lower()
    if word in ("0", "", "none", "false", "no", "unspecified"):
        return False
    return word in ("true", "yes") or number(value, what) > 0
