"""PASCAL VOC: an XML file for each image."""

import os
import re
from xml.etree import ElementTree

from ..errors import MAX_LABEL_BYTES, MAX_LIST_BYTES
from ..names import split_key
from .folder import Folder, parent, stem
from .lookup import split_lists
from .per_image import read_each
from .shapes import turned
from .source import EXPORT_ADVICE, Box, Record, Source, flag, number, stated_size
from .text import head, read_lines, read_xml


def recognise(folder: Folder) -> bool:
    """By its root, or by its name if it has none, so that a damaged file is reported and not passed over."""
    stems = folder.image_stems
    for file in folder.files[".xml"]:
        root = re.search(rb"<(\w+)[\s>/]", re.sub(rb"(?s)<!.*?>", b"", head(file)))
        if root[1] == b"annotation" if root else stem(file) in stems:
            return True
    return False


def read(source: Source) -> None:
    read_each(source, source.folder.files[".xml"], _image_sets(source) or split_lists(source), _parse)


def _image_sets(source: Source) -> list[tuple[str, str]]:
    """The split lists in ImageSets, with their splits."""
    lists = []
    for file in source.folder.files[".txt"]:
        if parent(file).lower().endswith((os.path.join("imagesets", "main"), "imagesets")):
            with source.problems.reading(file):
                if not _is_per_class(file):
                    lists.append((split_key(stem(file)), file))
    return lists


def _is_per_class(file: str) -> bool:
    """Such as `dog_train.txt`, which follows every id with 1, 0 or -1."""
    if "_" not in stem(file):
        return False
    return all(line.rsplit(None, 1)[1:] in (["1"], ["0"], ["-1"]) for line in read_lines(file, MAX_LIST_BYTES))


def _parse(file: str) -> Record | None:
    root = read_xml(file, MAX_LABEL_BYTES)
    if root.tag != "annotation":
        return None
    record = Record(file, root.findtext("filename", ""))
    if (size := root.find("size")) is not None:
        record.size = stated_size(size.findtext("height"), size.findtext("width"))
    objects = root.findall("object")
    if not objects and root.find(".//bndbox") is not None:
        raise ValueError(f"has a <bndbox>, but no <object> directly inside <annotation>; {EXPORT_ADVICE}")
    for position, element in enumerate(objects, 1):
        name, corners = element.findtext("name", "").strip(), element.find("bndbox")
        if not name or corners is None:
            raise ValueError(f"object {position} has no {f'<bndbox>; {EXPORT_ADVICE}' if name else '<name>'}")
        x1, y1, x2, y2 = [number(corners.findtext(tag), tag) - 1 for tag in ("xmin", "ymin", "xmax", "ymax")]
        box = Box(x1, y1, x2, y2, difficult=flag(element.findtext("difficult"), "difficult"))
        attributes = element.find("attributes")
        record.add(name, box if attributes is None else turned(box, _rotation(attributes)))
    return record


def _rotation(attributes: ElementTree.Element) -> float:
    """CVAT writes a turned box unturned, with its angle among the attributes."""
    return number(attributes.findtext("attribute[name='rotation']/value") or 0, "rotation")
