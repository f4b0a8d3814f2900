"""CVAT for images: one XML file for a task, or for a project with its subsets."""

import re
from xml.etree.ElementTree import Element

from ..errors import MAX_XML_BYTES
from ..names import split_key, split_named
from .folder import Folder, stem
from .lookup import add_named_images
from .shapes import NO_AREA, Shape, add_shapes, bounds, turned
from .source import UNSPLIT, Box, Record, Source, flag, number, stated_size, text
from .text import head, read_xml

_WITH_AREA = ("box", "ellipse", "polygon", "mask")
_LABELS_WITHOUT_AREA = ("cuboid", "points", "polyline", "skeleton", "tag")


def recognise(folder: Folder) -> bool:
    return any(map(_looks_like_cvat, folder.files[".xml"]))


def _looks_like_cvat(file: str) -> bool:
    return re.search(rb"(?s)<annotations[\s>].*<(version|meta|image|track)\b", head(file)) is not None


def read(source: Source) -> None:
    stems = source.folder.image_stems
    groups = []
    for file in source.folder.files[".xml"]:
        is_named_as_one = stem(file) not in stems and (stem(file) == "annotations" or split_named(stem(file)))
        if not is_named_as_one and not _looks_like_cvat(file):
            source.findings.add("other XML {file|files} left out", file)
            continue
        with source.problems.reading(file):
            groups += [(file, split, records) for split, records in _parse(source, file).items()]
    add_named_images(source, groups)


def _parse(source: Source, file: str) -> dict[str, list[Record]]:
    """The records of each split, with images as the file names them."""
    root = read_xml(file, MAX_XML_BYTES)
    if root.find("track") is not None or root.find("image") is None:
        raise ValueError("holds tracks, or no <image>; export it as `CVAT for images`")
    task_subset = (root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or "").strip()
    splits: dict[str, list[Record]] = {}
    for position, image in enumerate(root.findall("image"), 1):
        try:
            record = _record(source, file, image)
        except ValueError as error:
            raise ValueError(f"image {position} ({image.get('name')!r:.200}): {error}") from None
        splits.setdefault(split_key(image.get("subset") or task_subset or "default"), []).append(record)
    source.class_lists.append(_classes(root))
    if list(splits) == ["default"]:
        return {split_named(stem(file)) or source.folder.split_of(file) or UNSPLIT: splits["default"]}
    return splits


def _classes(root: Element) -> list[str]:
    """The labels that can have a box. Those with a parent are a skeleton's points."""
    names = (
        label.findtext("name", "").strip()
        for label in root.findall("meta/*/labels/label")
        if label.findtext("type") not in _LABELS_WITHOUT_AREA and not label.findtext("parent")
    )
    return list(filter(None, names))


def _record(source: Source, file: str, image: Element) -> Record:
    record = Record(file, text(image.get("name"), "its name"), stated_size(image.get("height"), image.get("width")))
    shapes = []
    for element in image:
        if element.tag not in _WITH_AREA:
            source.findings.add(NO_AREA, file)
        elif not (name := element.get("label", "").strip()):
            source.findings.add("{shape|shapes} without a label, dropped", file)
        elif not flag(element.get("outside"), "outside"):
            group = None if element.get("group_id") in ("", "0") else element.get("group_id")
            shapes.append(Shape(name, _box(element), element.tag in ("polygon", "mask"), group))
    add_shapes(record, shapes)
    return record


def _box(shape: Element) -> Box:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key), key) for key in keys]

    rotation = number(shape.get("rotation") or 0, "rotation")
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        box = turned(Box(x1, y1, x2, y2), rotation)
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        box = turned(bounds([x - across, y - down, x + across, y + down]), rotation, is_ellipse=True)
    elif shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        box = Box(x, y, x + width, y + height)
    else:
        points = [point.split(",") for point in shape.get("points", "").strip("; ").split(";")]
        if any(len(point) != 2 for point in points):
            raise ValueError("a polygon's points must be x,y;x,y;...")
        box = bounds([number(value, "a coordinate") for point in points for value in point])
    attributes = {attribute.get("name"): attribute.text for attribute in shape.findall("attribute")}
    difficult, crowd = attributes.get("difficult"), attributes.get("is_crowd") or attributes.get("iscrowd")
    return box._replace(difficult=flag(difficult, "difficult"), crowd=flag(crowd, "is_crowd"))
