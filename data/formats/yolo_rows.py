"""What the numbers in a YOLO row mean: a box, a polygon, or a box with keypoints."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .shapes import bounds
from .source import EXPORT_ADVICE, Box
from .text import head

_SLACK = 0.01  # of the image's side, for rounded decimals
_MOST = 0.8  # real keypoints stray from their box now and then


def looks_like_rows(file: str) -> bool | None:
    """Whether a text file starts with a row of numbers. None if it is blank."""
    rows = (line.partition(b"#")[0].split() for line in head(file).splitlines())
    first = next(filter(None, rows), None)
    if first is None:
        return None
    has_a_word = re.search(rb"(?i)\b(?!nan|inf)[a-z]{2}", b" ".join(first))
    return bool(re.fullmatch(rb"[-+.\de]+", first[0])) and not has_a_word


def numbers(fields: list[str]) -> list[float]:
    try:
        return list(map(float, fields))
    except ValueError as error:
        word = str(error).partition(": ")[2]
        advice = "separate them by spaces, with points for decimals" if "," in word else EXPORT_ADVICE
        raise ValueError(f"YOLO's values are numbers, but one is {word:.40}; {advice}") from None


def plain_box(values: list[float]) -> Box:
    """Of the four or five values after the class. A fifth is a confidence or a track id."""
    if len(values) < 4:
        raise ValueError("expected a class, then x, y, width and height, or a polygon")
    x, y, width, height = values[:4]
    if x > 1 or y > 1 or width > 1:
        _refuse_pixels(values[:4])
    if len(values) == 5 and (x.is_integer() or (_fits(values[1:]) and not _fits(values[:4]))):
        raise ValueError(
            f"column 2 ({x:g}) is an extra one, such as a track id, before x, y, width and height; remove it"
        )
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def polygon_box(values: list[float]) -> Box:
    values = values[: len(values) // 2 * 2]  # a confidence or a track id comes last
    _refuse_pixels(values)
    if min(values) <= -1 or max(values) >= 2:
        for column, value in enumerate(values, 2):
            if value.is_integer() and not 0 <= value <= 1:
                raise ValueError(f"column {column} ({value:g}) is an extra one, such as a track id; remove it")
    return bounds(values)


def _refuse_pixels(values: list[float]) -> None:
    if 2 < max(values) < math.inf and sum(value > 1 for value in values) > 2:
        raise ValueError("coordinates must be fractions of the image's sides, not pixels")


def _fits(box: Sequence[float]) -> bool:
    """Whether x, y, width and height make a box that is inside the image."""
    x, y, width, height = box
    return min(width, height) > 0 and max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) <= 0.5 + _SLACK


@dataclass
class LongRows:
    """Tells from all of a set's rows of six values or more whether they are polygons or poses.

    A pose is a box and then x, y and a visibility of 0, 1 or 2 for each keypoint, or just x and y. All of a set's
    poses are equally long.
    """

    count: int = 0
    length: int = 0  # of every row, or -1 if they differ
    any_certain: bool = False
    with_visibility: int = 0  # the rows that could be poses with a visibility
    around_points: int = 0  # the rows whose first four values make a box around most of the other pairs

    def add(self, values: list[float]) -> bool:
        """Count a row, and say whether it can be nothing but a pose."""
        self.count += 1
        self.length = len(values) if self.length in (0, len(values)) else -1
        visibility = values[6::3]
        if len(values) % 3 == 1 and all(value in (0, 1, 2) for value in visibility):
            self.with_visibility += 1
            self.any_certain |= 2 in visibility
            return 2 in visibility
        if self.length > 0 and len(values) % 2 == 0 and _fits(values[:4]):
            x, y, width, height = values[:4]
            points = [point for point in zip(values[4::2], values[5::2], strict=True) if max(point) > 0]
            inside = [abs(px - x) < width / 2 - 1e-5 and abs(py - y) < height / 2 - 1e-5 for px, py in points]
            self.around_points += 2 * sum(inside) >= len(inside)
        return False

    def are_poses(self) -> bool:
        return self.with_visibility == self.count and (self.any_certain or (self.length > 0 and self.length % 2 == 1))

    def could_be_poses(self) -> bool:
        return self.length > 0 and (self.with_visibility == self.count or self.around_points > _MOST * self.count)
