"""Recognises the format of a path, and hands it to that format's reader."""

import os
from collections import defaultdict
from collections.abc import Sequence

from ..errors import DataError, Problems, abridge
from ..findings import Findings, counted, some
from ..images import PathLike
from ..names import split_named
from . import coco, cvat, labelme, voc, yolo
from .folder import Folder, is_below, kind_of, parent, stem
from .source import EXPORT_ADVICE, Source
from .yolo_config import darknet_files, read_config, yaml_files

_READERS = {"VOC": voc, "COCO": coco, "YOLO": yolo, "CVAT": cvat, "LabelMe": labelme}  # in order of preference
_FORMAT_OF_FILE = {".yaml": "YOLO", ".data": "YOLO", ".json": "COCO", ".xml": "CVAT"}
_NATIVE = ("CVAT", "LabelMe")  # a labelling tool's own files, which often lie beside a set converted from them
_LABEL_KINDS = (".csv", ".json", ".jsonl", ".xml", ".tsv", ".mat", ".tfrecord", ".record", ".txt")


def read_source(path: PathLike, classes: Sequence[str] | None, findings: Findings) -> Source:
    """Read a folder, or the set that one file describes."""
    path = os.path.abspath(os.path.expanduser(path))
    problems = Problems()
    try:
        folder, formats = _in_folder(path) if os.path.isdir(path) else _around_file(path)
        findings.roots.append(folder.root)
        source = Source(folder, problems, findings, classes)
        if not folder.files["image"] and "LabelMe" not in formats:  # whose files may hold their images
            read_config(source)  # it may point elsewhere
            problems.refuse()
            if not folder.files["image"]:
                raise DataError(f"{path}: no images{_hint_of_no_images(source)}")
        if not formats:
            raise DataError(f"{path}: {_unused_files(source)}; {EXPORT_ADVICE}")
        source.format = formats[0]
        findings.remarks += [f"read as {source.format}, with the {other} annotations left out" for other in formats[1:]]
        _READERS[source.format].read(source)
    except OSError as error:
        raise DataError(f"{error.filename or path}: {error.strerror}") from None
    for link in folder.bad_links:
        findings.add("{link|links} to nothing, or back to {its|their} own folder", link)
    for file, reason in folder.passed_over.items():
        if kind_of(file) == ".txt":
            findings.add(f"text {{file|files}} left out, {reason}", file)
    if outside := [record.image for record in source.records if not is_below(record.image, folder.root)]:
        places = list(dict.fromkeys(map(parent, outside)))
        findings.remarks.append(f"{counted(len(outside), '{image is|images are}')} outside the set: {some(places)}")
    if not source.records:
        problems.refuse()
        raise DataError("\n  ".join([f"{path}: no image has an annotation", *findings.notes()]))
    return source


def _hint_of_no_images(source: Source) -> str:
    if unread := source.folder.files["unread image"]:
        return f" of a type that is read; convert {some([source.findings.relative(file) for file in unread])} to PNG"
    links = [source.findings.relative(link) for link in source.folder.bad_links]
    return f"; links that lead nowhere or back: {some(links)}" if links else ""


def _unused_files(source: Source) -> str:
    """Names the files that are likeliest to hold annotations of another format."""
    stems = source.folder.image_stems
    files = [file for kind in _LABEL_KINDS for file in source.folder.files[kind]] + source.folder.bad_links
    files.sort(key=lambda file: (stem(file) not in stems, "label" not in file.lower().removeprefix(source.folder.root)))
    if not files:
        return "no annotations for its images"
    return f"could not use {some([source.findings.relative(file) for file in files[:10]])} as annotations of its images"


def _in_folder(path: str) -> tuple[Folder, list[str]]:
    folder = Folder(path)
    folder.add_tree(path)
    _refuse_several_sets(folder)
    return folder, _formats(folder)


def _formats(folder: Folder) -> list[str]:
    """Those present, in order of preference: a YAML file is a deliberate description of the set."""
    present = [name for name, reader in _READERS.items() if reader.recognise(folder)]
    if yaml_files(folder) and "YOLO" in present:
        return sorted(present, key=lambda name: name != "YOLO")
    return present or ["YOLO"] * bool(yaml_files(folder) or darknet_files(folder))


def _around_file(path: str) -> tuple[Folder, list[str]]:
    os.stat(path)
    kind = kind_of(path)
    if kind not in _FORMAT_OF_FILE:
        raise DataError(f"{path}: expected a folder, or a YOLO .yaml or .data, COCO .json or CVAT .xml file")
    folder = Folder(parent(path) or os.sep)
    folder.add_tree(folder.root)
    if kind in (".json", ".xml") and not folder.files["image"]:  # in `annotations`, beside the folders of images
        folder = Folder(parent(folder.root) or os.sep)
        folder.add_tree(folder.root)
    if kind == ".data":
        folder.files[".yaml"] = []
    folder.files[kind] = [path]
    name = _FORMAT_OF_FILE[kind]
    if name != "YOLO" and not _READERS[name].recognise(folder):
        raise DataError(f"{path}: is not a {name} file; give the folder of a VOC or LabelMe set, or {EXPORT_ADVICE}")
    return folder, [name]


def _refuse_several_sets(folder: Folder) -> None:
    """Subfolders that are batches of one set are read together. Sets with their own splits or formats are not."""
    if any(parent(file) == folder.root for file in yaml_files(folder)):
        return
    children = defaultdict(list)
    for files in folder.files.values():
        for file in files:
            child, separator, _ = file[len(folder.root) + 1 :].partition(os.sep)
            if separator:
                children[child].append(file)
    parts = [
        Folder(os.path.join(folder.root, child), files)
        for child, files in sorted(children.items())
        if not split_named(child) and any(kind_of(file) == "image" for file in files)
    ]
    sets = {part: formats[0] for part in parts if (formats := _formats(part))}
    sets = {part: name for part, name in sets.items() if name not in _NATIVE} or sets
    if len(sets) == 1:
        _refuse_several_sets(*sets)
    elif sets and (set(sets.values()) not in ({"VOC"}, {"YOLO"}, {"LabelMe"}) or any(map(_has_own_splits, sets))):
        named = abridge([part.root for part in sets])
        raise DataError(f"{folder.root}: holds several data sets ({named}); give one, or give each to join them")


def _has_own_splits(folder: Folder) -> bool:
    has_lists = any("imagesets" in file[len(folder.root) :].lower() for file in folder.files[".txt"])
    return has_lists or bool(yaml_files(folder)) or any(map(folder.split_of, folder.files["image"]))
