"""YOLO: a text file for each image, with a row for each box."""

import os
from collections.abc import Sequence

from ..errors import MAX_LABEL_BYTES, MAX_UNNAMED_CLASSES
from .folder import Folder, as_written, is_below, kind_of, parent, stem
from .lookup import find_listed, read_lists, split_lists
from .pairing import pair_images
from .source import FAULTY, Record, Source
from .text import read_text
from .yolo_classes import ClassLists
from .yolo_config import Config, read_config
from .yolo_paths import add_outside_image
from .yolo_rows import LongRows, looks_like_rows, numbers, plain_box, polygon_box


def recognise(folder: Folder) -> bool:
    """By a text file that is named as an image and holds numbers, or by blank ones if there are no others."""
    stems = folder.image_stems
    seen = set()
    for file in folder.files[".txt"]:
        if stem(file) in stems or stem(stem(file)) in stems:
            seen.add(looks_like_rows(file))
            if True in seen:
                return True
    return seen == {None}


def read(source: Source) -> None:
    config = read_config(source)
    class_lists = ClassLists(source, config)
    source.problems.refuse()  # without the names, every label file would be blamed too

    lists = config.lists
    if not config.has_splits:
        lists = [(split, file) for split, file in split_lists(source) if split not in dict(lists)] + lists
    listed = _listed_images(source, config, lists)
    not_labels = {*class_lists.files, *(file for _, file in lists)}
    texts = [file for file in source.folder.files[".txt"] if file not in not_labels]
    problems_before = len(source.problems.errors)
    pairs = pair_images(source, dict.fromkeys(texts, ""), "labels", described=config.is_yaml)
    if len(source.problems.errors) > problems_before:
        source.problems.refuse()  # an image whose labels are in doubt is not a background
    for file in texts:
        if file not in pairs:
            source.findings.add("text {file|files} left out, with no image of {its|their} own", file)

    records = _records(source, listed, {image: file for file, image in pairs.items()})
    _read_labels(source, config, class_lists, records)
    class_lists.declare()


def _listed_images(source: Source, config: Config, lists: list[tuple[str, str]]) -> dict[str, list[str]]:
    lines = read_lists(source, lists)
    for _, file, names in lines:
        for name in names:
            if name.startswith("..") or os.path.isabs(name):
                add_outside_image(source.folder, as_written(parent(file), name))
    images = source.folder.files["image"]
    listed = find_listed(source, lines, images, "image")
    for split, place in config.places:
        for image in [place] if kind_of(place) == "image" and os.path.isfile(place) else images:
            if is_below(image, place) and split not in listed.setdefault(image, []):
                listed[image].append(split)
    return listed


def _records(source: Source, listed: dict[str, list[str]], labels: dict[str, str]) -> list[Record]:
    """One without boxes for each image of a labelled split. That of a background image is its own file."""

    def groups(image: str) -> list[str]:
        return listed.get(image, []) if listed else [source.folder.split_of(image) or parent(image)]

    # A split or a stray folder with no label file at all is unlabelled, not background.
    labelled = {group for image in labels for group in groups(image)}
    records = []
    for image in source.folder.files["image"]:
        own = groups(image)
        if splits := [group for group in own if group in labelled]:
            records.append(Record(labels.get(image, image), image, fractions=True, splits=splits if listed else ()))
        elif not own:
            source.left_out[image] = "as no split names {it|them}"
        elif listed or source.folder.split_of(image):
            source.left_out[image] = f"as the split {own[0]!r} has no labels"
    return records


def _read_labels(source: Source, config: Config, class_lists: ClassLists, records: list[Record]) -> None:
    long_rows = None if config.has_keypoints else LongRows()
    with_long_rows = []
    for record in records:
        if record.file == record.image:
            source.findings.add("{image|images} without a label file, read as background", record.image)
            source.add(record, record.splits)
            continue
        source.left_out[record.image] = FAULTY
        with source.problems.reading(record.file):
            if _read_rows(source, record, class_lists.names_for(record.file), long_rows):
                with_long_rows.append(record)
            source.add(record, record.splits)
            del source.left_out[record.image]

    if long_rows and long_rows.are_poses():
        for record in with_long_rows:
            record.names, record.boxes = [], []
            with source.problems.reading(record.file):
                _read_rows(source, record, class_lists.names_for(record.file), None)
    elif long_rows and with_long_rows and long_rows.could_be_poses() and not config.is_yaml:
        source.problems.add(
            with_long_rows[0].file,
            "the set's rows may be polygons, or boxes followed by keypoints; "
            "add a data.yaml with `names`, and with `kpt_shape` if they are keypoints",
        )


def _read_rows(source: Source, record: Record, names: Sequence[str] | None, long_rows: LongRows | None) -> bool:
    """Without `long_rows`, a long row is a pose. Returns whether any row was read as a polygon."""
    has_polygons = False
    for position, line in enumerate(read_text(record.file, MAX_LABEL_BYTES).splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                index, *values = numbers(fields)
                if len(values) < 6:
                    box = plain_box(values)
                    if len(values) == 5:
                        source.findings.add("{row|rows} with a confidence or id last, read without it", record.file)
                elif long_rows is None or long_rows.add(values):
                    box = plain_box(values[:4])
                else:
                    box, has_polygons = polygon_box(values), True
                record.add(_class_name(index, names), box)
            except ValueError as error:
                raise ValueError(f"line {position}: {error}") from None
    return has_polygons


def _class_name(index: float, names: Sequence[str] | None) -> str:
    count = len(names) if names else MAX_UNNAMED_CLASSES
    if not (index.is_integer() and 0 <= index < count):
        raise ValueError(f"class {index:g} is not one of 0 to {count - 1}")
    return names[int(index)] if names else str(int(index))
