"""YOLO: a text file for each image, with a row for each box."""

import math
import os
from collections.abc import Sequence

from ..errors import MAX_LABEL_BYTES
from .folder import Folder, parent, read_text, stem
from .matching import nearest, pair_images, read_lists, split_lists
from .source import Box, Record, Source, number
from .yolo_config import Config, class_files, read_class_file, read_config

_MAX_UNNAMED_CLASSES = 10_000


def recognise(folder: Folder) -> bool:
    stems = {stem(image) for image in folder.files["image"]}
    return any(stem(file) in stems or stem(stem(file)) in stems for file in folder.files[".txt"])


def read(source: Source, classes: Sequence[str] | None) -> None:
    """`classes` names the class numbers where no file does."""
    config = read_config(source)
    name_files = class_files(source.folder)
    names_by_file = {} if config.names else {file: read_class_file(source, file) for file in name_files}
    source.problems.refuse()  # without the names, every label file would be blamed too
    source.class_names = config.names or [name for names in names_by_file.values() for name in names]

    lists = config.lists if config.lists or config.folders else split_lists(source)
    listed = _listed_images(source, config, lists)
    not_labels = {*name_files, *(file for _, file in lists)}
    texts = [file for file in source.folder.files[".txt"] if file not in not_labels]
    labels = {image: file for file, image in pair_images(source, dict.fromkeys(texts, "")).items()}
    for file in sorted(set(texts) - set(labels.values())):
        source.findings.add("text files without an image, left out", file)

    def groups(image: str) -> list[str]:
        return listed.get(image, []) if listed else [source.folder.split_of(image) or parent(image)]

    # A split or a stray folder with no label file at all is unlabelled, not background.
    labelled = {group for image in labels for group in groups(image)}
    names_by_folder: dict[str, Sequence[str] | None] = {}
    for image in source.folder.files["image"]:
        splits = [group for group in groups(image) if group in labelled]
        if not splits:
            source.findings.add("images in no labelled split, left out", image)
            continue
        record = Record(labels.get(image, image), image, fractions=True)
        if image in labels:
            if (folder := parent(record.file)) not in names_by_folder:
                names_by_folder[folder] = config.names or _names_near(source, record.file, names_by_file) or classes
            with source.problems.reading(record.file):
                _read_rows(record, names_by_folder[folder], config.has_keypoints)
        else:
            source.findings.add("images without a label file, read as background", image)
        source.add(record, splits if listed else None)

    if not source.class_names and not classes:
        highest = max((int(name) for record in source.records for name in record.names), default=-1)
        source.class_names = [str(index) for index in range(highest + 1)]
        source.findings.add("sets with no class names, whose classes go by number", source.folder.root)


def _listed_images(source: Source, config: Config, lists: list[tuple[str, str]]) -> dict[str, list[str]]:
    images = source.folder.files["image"]
    listed = read_lists(source, lists, images, "image")
    for split, folder in config.folders:
        for image in images:
            if image.startswith(folder + os.sep) and split not in listed.setdefault(image, []):
                listed[image].append(split)
    return listed


def _names_near(source: Source, file: str, names_by_file: dict[str, list[str]]) -> list[str]:
    """labelImg writes a class list into each folder, and they may differ."""
    near = nearest(source, list(names_by_file), file, source.folder.split_of(file))
    for other in near[1:]:
        if names_by_file[other] != names_by_file[near[0]]:
            source.problems.add(other, f"lists other classes than {near[0]}; move one of them away")
    return names_by_file[near[0]] if near else []


def _read_rows(record: Record, names: Sequence[str] | None, has_keypoints: bool) -> None:
    for position, line in enumerate(read_text(record.file, MAX_LABEL_BYTES).splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                index, *values = [number(field, "a value") for field in fields]
                record.add(_class_name(index, names), _box(values[:4] if has_keypoints else values))
            except ValueError as error:
                raise ValueError(f"line {position}: {error}") from None


def _class_name(index: float, names: Sequence[str] | None) -> str:
    count = len(names) if names else _MAX_UNNAMED_CLASSES
    if not (index.is_integer() and 0 <= index < count):
        raise ValueError(f"class {index:g} is not one of 0 to {count - 1}")
    return names[int(index)] if names else str(int(index))


def _box(values: list[float]) -> Box:
    if len(values) < 4:
        raise ValueError("expected a class, then x, y, width and height, or a polygon")
    if len(values) % 2:  # a confidence or a track id comes last
        values = values[:-1]
    if 2 < max(values) < math.inf and sum(value > 1 for value in values) > 2:
        raise ValueError("coordinates must be fractions of the image's sides, not pixels")
    if len(values) == 4:
        x, y, width, height = values
        return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if any(map(math.isnan, values)):  # min and max would pass over it
        return Box(math.nan, math.nan, math.nan, math.nan)
    return Box(min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
