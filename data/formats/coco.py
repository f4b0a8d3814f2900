"""COCO: a JSON file for each split."""

import json
import re
from typing import Any

from ..errors import MAX_JSON_BYTES
from ..names import SPLIT_WORDS, class_key, split_named
from .folder import Folder, parent, read_text, stem
from .matching import Finder, nearest
from .source import UNSPLIT, Box, Record, Source, flag, number, stated_size

_USUAL_WORDS = {"instances", "annotations", "coco", *SPLIT_WORDS}


def recognise(folder: Folder) -> bool:
    return any(map(_looks_like_coco, folder.files[".json"]))


def _looks_like_coco(file: str) -> bool:
    """By its keys, or by its name if it is damaged, so that it is reported and not passed over."""
    with open(file, "rb") as stream:
        block = stream.read(1 << 20).replace(b"\0", b"")
    if block.lstrip().startswith(b"["):  # detection results
        return False
    if re.search(rb'"(images|annotations)"\s*:\s*\[', block):
        return True
    try:
        json.loads(block)
    except (ValueError, RecursionError):
        return not _USUAL_WORDS.isdisjoint(_words(file))
    return False


def _words(file: str) -> list[str]:
    return re.findall("[a-z]+", stem(file).lower())


def read(source: Source) -> None:
    files = _annotation_files(source)
    finder = Finder(source.folder.files["image"], source.folder.root)
    splits_with_folders = {source.folder.split_of(image) for image in source.folder.files["image"]}
    for split, file in files.items():
        with source.problems.reading(file):
            records, categories = _parse(file)
            found = []
            for record in records:
                images = finder.find(record.image)
                if split in splits_with_folders and not any(map(split_named, record.image.split("/")[:-1])):
                    # A namesake in another split's folder must not stand in for a missing image.
                    images = [image for image in images if source.folder.split_of(image) in (split, None)]
                found.append(nearest(source, images, file, split))
            if len(files) > 1 and not any(found):  # as when only val2017 was downloaded
                source.findings.add("splits with none of their images present, left out", file)
                continue
            _add_records(source, split, records, found)
            source.class_names += categories.values()
            source.category_ids[file] = {class_key(name): id_ for id_, name in reversed(categories.items())}
    for image in sorted(set(source.folder.files["image"]) - {record.image for record in source.records}):
        source.findings.add("images without an annotation, left out", image)


def _add_records(source: Source, split: str, records: list[Record], found: list[list[str]]) -> None:
    seen = set()
    for record, images in zip(records, found, strict=True):
        if len(images) != 1:
            cause = f"may be {images[0]} or {images[1]}" if images else "was not found"
            source.problems.add(record.file, f"the image {record.image!r:.200} {cause}")
        elif images[0] in seen:
            source.problems.add(record.file, f"two entries describe {images[0]}")
        else:
            record.image = images[0]
            seen.add(record.image)
            source.add(record, None if split == UNSPLIT else [split])


def _annotation_files(source: Source) -> dict[str, str]:
    """The file of each split, with `train` first, as it sets the order of the classes."""
    every = source.folder.files[".json"]
    # The official download has captions and keypoints beside the instances.
    official = {parent(file) for file in every if stem(file).startswith("instances_")}
    chosen = []
    for file in every:
        if (parent(file) not in official or stem(file).startswith("instances_")) and _looks_like_coco(file):
            chosen.append(file)
        else:
            source.findings.add("other JSON files left out", file)
    files: dict[str, str] = {}
    for file in chosen:
        named = next((SPLIT_WORDS[word] for word in reversed(_words(file)) if word in SPLIT_WORDS), None)
        other = UNSPLIT if len(chosen) == 1 else stem(file).lower().removeprefix("instances_")
        split = split_named(stem(file)) or named or source.folder.split_of(file) or other
        if files.setdefault(split, file) != file:
            source.problems.add(file, f"describes the split {split!r}, as does {files[split]}; move one of them away")
    return dict(sorted(files.items(), key=lambda item: item[0] != "train"))


def _parse(file: str) -> tuple[list[Record], dict[int | str, str]]:
    """The records, with images as the file names them, and the class names in id order."""
    try:
        document = json.loads(read_text(file, MAX_JSON_BYTES), object_hook=_without_outlines)
    except json.JSONDecodeError as error:
        raise ValueError(f"malformed JSON ({error})") from None
    records = {}
    for id_, entry in _by_id(document, "images").items():
        size = stated_size(entry.get("height"), entry.get("width"))
        records[id_] = Record(file, _text(entry, "file_name"), size, image_id=entry["id"])
    categories = _by_id(document, "categories")
    names = {id_: _text(entry, "name") for id_, entry in categories.items()}

    used = set()
    for position, entry in enumerate(_entries(document, "annotations"), 1):
        try:
            image, category = _id(entry, "image_id"), _id(entry, "category_id")
            if image not in records or category not in names:
                key = "category_id" if image in records else "image_id"
                raise ValueError(f"{key} {entry[key]!r:.40} is not defined")
            records[image].add(names[category], _box(entry))
            used.add(category)
        except ValueError as error:
            raise ValueError(f"annotation {position}: {error}") from None

    # Roboflow lists the project itself as a category: unused, and the parent of the others.
    parents = {str(entry.get("supercategory")) for entry in categories.values()}
    classes = {
        categories[id_]["id"]: names[id_]
        for id_ in sorted(names, key=lambda id_: (isinstance(id_, str), id_))
        if id_ in used or names[id_] not in parents or categories[id_].get("supercategory") != "none"
    }
    return list(records.values()), classes


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """Outlines would take most of the memory."""
    entry.pop("segmentation", None)
    return entry


def _box(entry: dict[str, Any]) -> Box:
    bbox = entry.get("bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"bbox is {bbox!r:.60}, not [x, y, width, height]")
    # JavaScript and pandas write NaN as null.
    x, y, width, height, area = [number("nan" if v is None else v, "bbox or area") for v in (*bbox, entry.get("area"))]
    return Box(x, y, x + width, y + height, crowd=flag(entry.get("iscrowd"), "iscrowd"), area=area)


def _entries(document: Any, key: str) -> list[dict[str, Any]]:
    entries = document.get(key) if isinstance(document, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise ValueError(f'not a COCO file: "{key}" must be a list of objects')
    return entries


def _by_id(document: Any, key: str) -> dict[int | str, dict[str, Any]]:
    by_id: dict[int | str, dict[str, Any]] = {}
    for entry in _entries(document, key):
        if by_id.setdefault(_id(entry, "id"), entry) != entry:
            raise ValueError(f'two "{key}" have the id {entry["id"]!r:.40}')
    return by_id


def _id(entry: dict[str, Any], key: str) -> int | str:
    """7, 7.0 and "7" are one id."""
    value = entry.get(key)
    if isinstance(value, str):
        return int(value) if value.isdecimal() else value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise ValueError(f'"{key}" is missing or is not an id in {entry!r:.100}')


def _text(entry: dict[str, Any], key: str) -> str:
    value = entry.get(key)
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f'"{key}" is missing or is not text in {entry!r:.100}')
    return str(value).strip()
