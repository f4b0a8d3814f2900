"""The upright box around each shape that labelling tools draw."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from .source import Box, Record

NO_AREA = "{shape|shapes} dropped, as points, lines and tags give no box"


class Shape(NamedTuple):
    name: str
    box: Box
    is_outline: bool  # a polygon or a mask, which may be one part of an object
    group: Hashable = None


def bounds(coordinates: Sequence[float]) -> Box:
    """Of the points x, y, x, y, ..."""
    if not coordinates or len(coordinates) % 2:
        raise ValueError("its points are not pairs of x and y")
    if any(map(math.isnan, coordinates)):  # min and max would pass over it
        return Box(math.nan, math.nan, math.nan, math.nan)
    return Box(min(coordinates[::2]), min(coordinates[1::2]), max(coordinates[::2]), max(coordinates[1::2]))


def run_length_bounds(counts: object, size: object) -> Box:
    """Of a COCO mask: lengths that run down the columns, background first, as a list or packed into text."""
    runs = _unpack(counts) if isinstance(counts, str) else counts
    height = size[0] if isinstance(size, list) and len(size) == 2 else None
    if not isinstance(runs, list) or not all(isinstance(n, int) and n >= 0 for n in (height, *runs)) or not height:
        raise ValueError("its mask needs `counts` and a `size` that are whole numbers")
    corners: list[float] = []
    edges = list(itertools.accumulate(runs))
    for start, end in zip(edges[::2], edges[1::2], strict=False):
        if end > start:
            (left, top), (right, bottom) = divmod(start, height), divmod(end - 1, height)
            corners += (left, top, right + 1, bottom + 1) if left == right else (left, 0, right + 1, height)
    return bounds([float(value) for value in corners] or [0, 0])


def _unpack(counts: str) -> list[int]:
    """Each character holds five bits of a signed number and a bit for "more"; later numbers are differences."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in counts):
        value, shift = value | (code & 31) << shift, shift + 5
        if shift > 64 or not code & 32:
            value -= 1 << shift if code & 16 else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def turned(box: Box, degrees: float, is_ellipse: bool = False) -> Box:
    """The bounds of a rectangle, or of the ellipse inside it, once it is turned about its centre."""
    if not degrees:
        return box
    angle = math.radians(degrees % 360)  # an infinite angle gives NaN, and the box is dropped
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    x, y = (box.x_min + box.x_max) / 2, (box.y_min + box.y_max) / 2
    a, b = abs(box.x_max - x), abs(box.y_max - y)
    if is_ellipse:
        across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        across, down = a * cos + b * sin, a * sin + b * cos
    return box._replace(x_min=x - across, y_min=y - down, x_max=x + across, y_max=y + down)


def add_shapes(record: Record, shapes: Iterable[Shape]) -> None:
    """Outlines of one class in one group are parts of one object. Where the group has a box too, that is its box."""
    objects: dict[Hashable, list[Shape]] = {}
    for position, shape in enumerate(shapes):
        objects.setdefault(position if shape.group is None else (shape.name, shape.group), []).append(shape)
    for parts in objects.values():
        boxes = [part.box for part in parts if not part.is_outline]
        if not boxes:
            around = bounds([value for part in parts for value in part.box[:4]])
            boxes = [around._replace(difficult=parts[0].box.difficult, crowd=parts[0].box.crowd)]
        for box in boxes:
            record.add(parts[0].name, box)
