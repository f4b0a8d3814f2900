"""PASCAL VOC: an XML file for each image."""

import os
import re
from xml.etree import ElementTree

import defusedxml
import defusedxml.ElementTree

from ..errors import MAX_LABEL_BYTES, MAX_LIST_BYTES
from ..names import split_named
from .folder import Folder, parent, read_bytes, read_lines, stem
from .matching import pair_images, read_lists, split_lists
from .source import Box, Record, Source, flag, number, stated_size


def recognise(folder: Folder) -> bool:
    stems = {stem(image) for image in folder.files["image"]}
    return any(stem(file) in stems or _looks_like_voc(file) for file in folder.files[".xml"])


def _looks_like_voc(file: str) -> bool:
    with open(file, "rb") as stream:
        return re.search(rb"<annotation[\s>]", stream.read(1024)) is not None


def read(source: Source) -> None:
    files = source.folder.files[".xml"]
    lists = _image_sets(source) or split_lists(source)
    listed = read_lists(source, lists, files, "annotation")
    records, stated_names = {}, {}
    for file in files:
        stated_names[file] = ""  # even a file that is not read accounts for its image
        if listed and file not in listed:
            source.findings.add("annotations in no split list, left out", file)
            continue
        with source.problems.reading(file):
            root = _parse(file)
            if root.tag == "annotation":
                records[file] = _record(file, root)
                stated_names[file] = root.findtext("filename", "")
            elif listed:
                raise ValueError(f"its root is <{root.tag:.40}>, not <annotation>")
            else:
                source.findings.add("files that are not VOC annotations, left out", file)

    images = pair_images(source, stated_names)
    for file, record in records.items():
        if file in images:
            record.image = images[file]
            source.add(record, listed.get(file))
        elif listed:
            source.problems.add(file, "is in a split list, but has no image")
        else:
            source.findings.add("annotations without an image, left out", file)
    for image in sorted(set(source.folder.files["image"]) - set(images.values())):
        source.findings.add("images without an annotation, left out", image)
    if not listed:
        for file in source.folder.files[".txt"]:
            source.findings.add("stray text files left out", file)


def _image_sets(source: Source) -> list[tuple[str, str]]:
    """The split lists in ImageSets, with their splits."""
    lists = []
    for file in source.folder.files[".txt"]:
        if parent(file).lower().endswith((os.path.join("imagesets", "main"), "imagesets")):
            name = stem(file).lower()
            with source.problems.reading(file):
                if not _is_per_class(file):
                    lists.append((split_named(name) or name, file))
    return lists


def _is_per_class(file: str) -> bool:
    """Such as `dog_train.txt`, which follows every id with 1, 0 or -1."""
    if "_" not in stem(file):
        return False
    return all(line.rsplit(None, 1)[1:] in (["1"], ["0"], ["-1"]) for line in read_lines(file, MAX_LIST_BYTES))


def _parse(file: str) -> ElementTree.Element:
    data = read_bytes(file, MAX_LABEL_BYTES)
    try:
        # Declaring an entity takes a "!", one byte in every encoding. The unguarded parser is several times faster.
        return defusedxml.ElementTree.fromstring(data) if b"!" in data else ElementTree.fromstring(data)
    except defusedxml.DefusedXmlException:
        raise ValueError("declares XML entities, which are not allowed") from None
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"malformed XML ({error})") from None


def _record(file: str, root: ElementTree.Element) -> Record:
    record = Record(file)
    if (size := root.find("size")) is not None:
        record.size = stated_size(size.findtext("height"), size.findtext("width"))
    for position, element in enumerate(root.findall("object"), 1):
        name, corners = element.findtext("name", "").strip(), element.find("bndbox")
        if not name or corners is None:
            raise ValueError(f"object {position} has no {'<bndbox>' if name else '<name>'}")
        x1, y1, x2, y2 = [number(corners.findtext(tag), tag) - 1 for tag in ("xmin", "ymin", "xmax", "ymax")]
        record.add(name, Box(x1, y1, x2, y2, difficult=flag(element.findtext("difficult"), "difficult")))
    return record
