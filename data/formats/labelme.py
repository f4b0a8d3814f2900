"""LabelMe: a JSON file for each image."""

import base64
import io
import math
import os
import re
from typing import Any

from PIL import Image

from ..errors import MAX_LABELME_BYTES
from .folder import Folder, as_written, fold, kind_of, parent, stem
from .lookup import split_lists
from .pairing import same_bytes
from .per_image import read_each
from .shapes import NO_AREA, Shape, add_shapes, bounds
from .source import Box, Record, Source, number, stated_size, text
from .text import head, read_json

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NOT_CLASSES = ("__ignore__", "_background_")


def recognise(folder: Folder) -> bool:
    return any(map(looks_like_labelme, folder.files[".json"]))


def looks_like_labelme(file: str) -> bool:
    first_key = re.search(rb'"(shapes|imagePath|imageData|images|annotations)"\s*:', head(file))
    return first_key is not None and first_key[1] not in (b"images", b"annotations")


def read(source: Source) -> None:
    stems = source.folder.image_stems
    files = [file for file in source.folder.files[".json"] if stem(file) in stems or looks_like_labelme(file)]
    with_pixels = set()

    def parse(file: str) -> Record | None:
        document = read_json(file, MAX_LABELME_BYTES)
        if not isinstance(document, dict) or "shapes" not in document:
            return None
        if document.get("imageData"):
            with_pixels.add(file)
        return _record(source, file, document)

    def image_of(record: Record, paired: str | None) -> str | None:
        return _image_file(source, record, paired) or (record.file if record.file in with_pixels else None)

    read_each(source, files, split_lists(source), parse, image_of)


def _image_file(source: Source, record: Record, paired: str | None) -> str | None:
    """`imagePath` leads from the JSON file to its image, but renaming or copying the pair leaves it stale."""
    written = as_written(parent(record.file), record.image)
    if written == paired or kind_of(written) != "image" or not os.path.isfile(written):
        return paired
    if paired and fold(stem(written)) != fold(stem(record.file)) and not same_bytes(written, paired):
        raise ValueError(f"may belong with {paired}, by its name, or with {written}, by its imagePath; correct one")
    return paired or (written if written not in source.folder.known else None)


def _record(source: Source, file: str, document: dict[str, Any]) -> Record:
    size = stated_size(document.get("imageHeight"), document.get("imageWidth"))
    record = Record(file, str(document.get("imagePath") or ""), size)
    entries = document["shapes"]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError('"shapes" must be a list of objects')
    shapes = []
    for position, entry in enumerate(entries, 1):
        kind = entry.get("shape_type") or "polygon"  # the first versions drew nothing else
        try:
            if kind in _WITHOUT_AREA:
                source.findings.add(NO_AREA, file)
            elif (name := text(entry.get("label"), '"label"')) in _NOT_CLASSES:
                source.findings.add(f"{{shape|shapes}} labelled {name}, dropped", file)
            else:
                group = None if entry.get("group_id") is None else str(entry["group_id"])
                shapes.append(Shape(name, _box(kind, entry), kind in ("polygon", "mask"), group))
        except ValueError as error:
            raise ValueError(f"shape {position}: {error}") from None
    add_shapes(record, shapes)
    return record


def _box(kind: object, entry: dict[str, Any]) -> Box:
    points = entry.get("points")
    if not isinstance(points, list) or not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise ValueError('"points" must be a list of [x, y]')
    values = [number(value, "a coordinate") for point in points for value in point]
    if kind in ("rectangle", "polygon", "oriented_rectangle", "rotation"):  # the last is X-AnyLabeling's
        return bounds(values)
    if kind not in ("circle", "mask") or len(points) != 2:
        raise ValueError(f"a {kind!r:.40} of {len(points)} points is not a shape of LabelMe's")
    x, y = values[:2]
    if kind == "circle":  # its centre, then a point on it
        radius = math.dist(values[:2], values[2:])
        return Box(x - radius, y - radius, x + radius, y + radius)
    left, top, right, bottom = _mask_bounds(entry.get("mask"))
    return Box(x + left, y + top, x + right, y + bottom)


def _mask_bounds(encoded: Any) -> tuple[int, int, int, int]:
    """Within the patch that the mask covers."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as mask:
            return mask.getbbox() or (0, 0, 0, 0)
    except Exception:  # Pillow raises many types for damaged files
        raise ValueError('"mask" is not a PNG in base64') from None
