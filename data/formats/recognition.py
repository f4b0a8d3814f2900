"""Recognises the format of a path, and hands it to that format's reader."""

import os
from collections import defaultdict
from collections.abc import Sequence

from ..errors import DataError, Problems, abridge
from ..images import PathLike
from ..names import split_named
from . import coco, voc, yolo
from .folder import Folder, kind_of, parent, walk
from .source import Findings, Source
from .yolo_config import config_files, read_config


def read_source(path: PathLike, classes: Sequence[str] | None, problems: Problems, findings: Findings) -> Source:
    """Read a folder, or the set that one YAML or JSON file describes."""
    path = os.path.abspath(os.path.expanduser(path))
    try:
        if os.path.isdir(path):
            folder = Folder(path, walk(path))
            _refuse_several_sets(folder)
            formats = _formats(folder)
        else:
            folder, formats = _around_file(path)
        source = Source(folder, problems, findings)
        if not folder.files["image"]:  # a YAML file may point elsewhere
            read_config(source)
            problems.refuse()
        if not folder.files["image"]:
            raise DataError(f"{path}: no images")
        if not formats:
            raise DataError(f"{path}: no VOC (.xml), COCO (.json) or YOLO (.txt) annotations for its images")
        source.format = formats[0]
        for other in formats[1:]:
            findings.add(f"sets read as {source.format}, with their {other} annotations left out", path)
        if source.format == "YOLO":
            yolo.read(source, classes)
        else:
            (voc if source.format == "VOC" else coco).read(source)
    except OSError as error:
        raise DataError(f"{error.filename or path}: {error.strerror}") from None
    if not source.records and not problems.errors:
        raise DataError("\n  ".join([f"{path}: no image has an annotation", *findings.lines()]))
    return source


def _formats(folder: Folder) -> list[str]:
    """Those present, in order of preference: a YAML file is a deliberate description of the set."""
    described = bool(config_files(folder))
    has_labels = yolo.recognise(folder)
    present = [name for name, reader in (("VOC", voc), ("COCO", coco)) if reader.recognise(folder)]
    if has_labels or (described and not present):
        present.insert(0 if described else len(present), "YOLO")
    return present


def _around_file(path: str) -> tuple[Folder, list[str]]:
    os.stat(path)
    kind = kind_of(path)
    if kind not in (".yaml", ".json"):
        raise DataError(f"{path}: expected a folder, a YOLO .yaml file or a COCO .json file")
    root = parent(path) or os.sep
    files = walk(root)
    if kind == ".json" and "image" not in map(kind_of, files):  # in `annotations`, beside the folders of images
        root = parent(root) or os.sep
        files = walk(root)
    folder = Folder(root, files)
    folder.files[kind] = [path]
    return folder, ["YOLO" if kind == ".yaml" else "COCO"]


def _refuse_several_sets(folder: Folder) -> None:
    """Subfolders that are batches of one set are read together. Sets with their own splits or formats are not."""
    children = defaultdict(list)
    for files in folder.files.values():
        for file in files:
            child, separator, _ = file[len(folder.root) + 1 :].partition(os.sep)
            if separator and not split_named(child):
                children[os.path.join(folder.root, child)].append(file)
    if any(parent(file) == folder.root for file in config_files(folder)):
        return
    parts = [Folder(root, files) for root, files in sorted(children.items())]
    sets = {part: formats[0] for part in parts if part.files["image"] and (formats := _formats(part))}
    if len(sets) == 1:
        _refuse_several_sets(*sets)
    elif sets and (set(sets.values()) not in ({"VOC"}, {"YOLO"}) or any(map(_has_own_splits, sets))):
        named = abridge([part.root for part in sets])
        raise DataError(f"{folder.root}: holds several data sets ({named}); give one, or give each to join them")


def _has_own_splits(folder: Folder) -> bool:
    has_lists = any("imagesets" in file[len(folder.root) :].lower() for file in folder.files[".txt"])
    return has_lists or bool(config_files(folder)) or any(map(folder.split_of, folder.files["image"]))
