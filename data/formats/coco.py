"""COCO: a JSON file for each split."""

import json
import re
from typing import Any

from ..errors import MAX_JSON_BYTES, DataError
from ..names import SPLIT_WORDS, split_key, split_named
from .folder import Folder, parent, stem
from .labelme import looks_like_labelme
from .lookup import add_named_images
from .shapes import bounds, run_length_bounds, turned
from .source import UNSPLIT, Box, Record, Source, flag, number, stated_size, text
from .text import head, read_json

_USUAL_WORDS = {"instances", "annotations", "coco", *SPLIT_WORDS}
_PLAIN_WORDS = {"instances", "annotations", "coco", "labels", "result"}  # a name of these alone is not a split's
_NO_BOX: tuple[Any, ...] = (None, [], [0, 0, 0, 0])


def recognise(folder: Folder) -> bool:
    return any(_looks_like_coco(folder, file) for file in folder.files[".json"])


def _looks_like_coco(folder: Folder, file: str) -> bool:
    """By its keys, or by its name if it is damaged, so that it is reported and not passed over."""
    if looks_like_labelme(file):
        return False
    block = head(file, 1 << 20)
    if block.lstrip().startswith(b"["):  # detection results
        return False
    if re.search(rb'"(images|annotations)"\s*:\s*\[', block):
        return True
    try:
        json.loads(block)
    except (ValueError, RecursionError):
        words = _words(file)
        return stem(file) not in folder.image_stems and (not _USUAL_WORDS.isdisjoint(words) or words == ["labels"])
    return False


def _words(file: str) -> list[str]:
    return re.findall("[a-z]+", stem(file).lower())


def read(source: Source) -> None:
    groups, categories, without_key = [], {}, []
    for split, file in _annotation_files(source).items():
        with source.problems.reading(file):
            document = read_json(file, MAX_JSON_BYTES, _without_outlines)
            if isinstance(document, dict) and document.get("annotations") is None:  # as a challenge's test split
                document = {"categories": [], **document, "annotations": []}
                without_key.append(file)
            records, categories[file] = _parse(file, document)
            del document  # before the next one is parsed
            groups.append((file, split, records))
    if without_key and not any(record.names for _, _, records in groups for record in records):
        raise DataError(f'{without_key[0]}: has no "annotations"')
    add_named_images(source, groups)
    for file in dict.fromkeys(record.file for record in source.records):
        source.class_lists.append(list(categories[file].values()))
        source.category_ids[file] = [(name, id_) for id_, name in categories[file].items()]


def _annotation_files(source: Source) -> dict[str, str]:
    """The file of each split, with `train` first, as it sets the order of the classes."""
    every = source.folder.files[".json"]
    # The official download has captions and keypoints beside the instances.
    official = {parent(file) for file in every if stem(file).startswith("instances_")}
    chosen = []
    for file in every:
        if (parent(file) not in official or stem(file).startswith("instances_")) and _looks_like_coco(
            source.folder, file
        ):
            chosen.append(file)
        else:
            source.findings.add("other JSON {file|files} left out", file)
    files: dict[str, str] = {}
    for file in chosen:
        named = next((SPLIT_WORDS[word] for word in reversed(_words(file)) if word in SPLIT_WORDS), None)
        other = UNSPLIT if len(chosen) == 1 else _own_name(source.folder, file)
        split = split_named(stem(file)) or named or source.folder.split_of(file) or other
        if files.setdefault(split, file) != file:
            source.problems.add(file, f"describes the split {split!r}, as does {files[split]}; move one of them away")
    return dict(sorted(files.items(), key=lambda item: item[0] != "train"))


def _own_name(folder: Folder, file: str) -> str:
    """`night` for `instances_night.json`, and for `night/_annotations.coco.json`."""
    name = folder.names_above(file)[0]
    is_plain = re.fullmatch(r"[a-z_.]+", stem(file)) and _PLAIN_WORDS.issuperset(_words(file))
    if is_plain and parent(file) != folder.root and name.lower() not in _PLAIN_WORDS:
        return split_key(name)
    return stem(file).lower().removeprefix("instances_")


def _parse(file: str, document: Any) -> tuple[list[Record], dict[int | str, str]]:
    """The records, with images as the file names them, and the class names in id order."""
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
    """Outlines would take most of the memory, so only those that must stand in for a box are kept."""
    if entry.get("segmentation") and entry.get("bbox") not in _NO_BOX:
        entry["segmentation"] = True
    return entry


def _box(entry: dict[str, Any]) -> Box:
    bbox, outline = entry.get("bbox"), entry.get("segmentation")
    if outline and bbox in _NO_BOX:
        bbox = _around(outline)
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"bbox is {bbox!r:.60}, not [x, y, width, height]")
    # JavaScript and pandas write NaN as null.
    x, y, width, height, area = [number("nan" if v is None else v, "bbox or area") for v in (*bbox, entry.get("area"))]
    box = Box(x, y, x + width, y + height, crowd=flag(entry.get("iscrowd"), "iscrowd"), area=area)
    # CVAT writes a turned box unturned, with its angle. The box of an outline is the turned shape's already.
    if not outline and isinstance(attributes := entry.get("attributes"), dict):
        return turned(box, number(attributes.get("rotation") or 0, "rotation"))
    return box


def _around(outline: Any) -> list[float]:
    """The x, y, width and height of polygons, or of a mask's run lengths."""
    if isinstance(outline, dict):
        box = run_length_bounds(outline.get("counts"), outline.get("size"))
    elif isinstance(outline, list):
        polygons = outline if all(isinstance(part, list) for part in outline) else [outline]
        box = bounds([number(value, "a polygon's coordinate") for polygon in polygons for value in polygon])
    else:
        raise ValueError("has neither a bbox nor a segmentation")
    return [box.x_min, box.y_min, box.x_max - box.x_min, box.y_max - box.y_min]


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
    try:
        return text(entry.get(key), f'"{key}"')
    except ValueError as error:
        raise ValueError(f"{error} in {entry!r:.100}") from None
