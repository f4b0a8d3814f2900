"""Where a YOLO set states its classes and splits: `data.yaml`, `classes.txt` or a `.names` file."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ..errors import MAX_CONFIG_BYTES
from ..names import split_named
from .folder import Folder, parent, read_text, stem, walk
from .source import Source

_NULLS = ("", "~", "null", "None")


@dataclass
class Config:
    names: list[str] = field(default_factory=list)
    folders: list[tuple[str, str]] = field(default_factory=list)  # a split, and a folder of its images
    lists: list[tuple[str, str]] = field(default_factory=list)  # a split, and a list of its images
    has_keypoints: bool = False


def class_files(folder: Folder) -> list[str]:
    return folder.files[".names"] + [
        file for file in folder.files[".txt"] if stem(file).lower() in ("classes", "_classes")
    ]


def read_class_file(source: Source, file: str) -> list[str]:
    with source.problems.reading(file):
        names = [line.strip() for line in read_text(file, MAX_CONFIG_BYTES).strip().splitlines()]
        if "" in names:
            raise ValueError(f"line {names.index('') + 1} is blank, so the later classes' numbers are unclear")
        return names
    return []


def config_files(folder: Folder) -> list[str]:
    """The YAML files that describe a data set: one called `data`, or else any with the key `names`."""
    files = folder.files[".yaml"]
    return [file for file in files if stem(file) == "data"] or list(filter(_has_names, files))


def _has_names(file: str) -> bool:
    with open(file, "rb") as stream:
        return re.search(rb"\bnames\W?\s*:", stream.read(MAX_CONFIG_BYTES).replace(b"\0", b"")) is not None


def read_config(source: Source) -> Config:
    config = Config()
    files = config_files(source.folder)
    for other in files[1:]:
        source.problems.add(other, f"describes the data, as does {files[0]}; give the path of the one to use")
    for file in files[:1]:
        with source.problems.reading(file):
            document = _parse(file)
            config.names = _names(document.get("names"))
            config.has_keypoints = "kpt_shape" in document
            for key, entries in document.items():
                if split := split_named(key):
                    for entry in entries if isinstance(entries, list) else [entries]:
                        _add_split(source, config, file, split, entry, document.get("path", ""))
    return config


def _parse(file: str) -> dict[str, Any]:
    try:
        # BaseLoader builds only strings, lists and dicts: no tag runs code, and a class called `no` stays text.
        document = yaml.load(read_text(file, MAX_CONFIG_BYTES), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"malformed YAML ({' '.join(str(error).split()):.300})") from None
    if not isinstance(document, dict):
        raise ValueError("expected keys such as `names` and `train`")
    return document


def _names(names: Any) -> list[str]:
    if isinstance(names, dict):
        numbered = {int(key): name for key, name in names.items() if key.isdecimal()}
        names = [numbered.get(index) for index in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("`names` must list the classes, or number them from 0 without gaps")
    return [name.strip() for name in names]


def _add_split(source: Source, config: Config, file: str, split: str, entry: Any, base: Any) -> None:
    if not isinstance(entry, str) or not isinstance(base, str):
        raise ValueError(f"`path` must be a path, and `{split}` a path or a list of paths")
    if entry in _NULLS:
        return
    path = _locate(parent(file), base.replace("\\", "/"), entry.replace("\\", "/"))
    if path is None and split == "train":
        raise ValueError(f"`train` is {entry!r:.200}, which was not found")
    if path is None:  # Roboflow names all three splits, whether or not it wrote them
        source.findings.add("splits that are named but absent, left out", f"{file} ({split})")
        return
    is_list = os.path.isfile(path)
    (config.lists if is_list else config.folders).append((split, path))
    if not (path + os.sep).startswith(source.folder.root + os.sep):
        images = parent(path) if is_list else path
        labels = f"{os.sep}labels{os.sep}".join((images + os.sep).rsplit(f"{os.sep}images{os.sep}", 1))
        for outside in filter(os.path.isdir, (images, labels)):
            source.folder.add(walk(os.path.normpath(outside)))


def _locate(home: str, base: str, entry: str) -> str | None:
    """The file or folder that `entry` means.

    Paths are often those of another machine, and Roboflow's start with a wrong `../`, so a match beside the YAML
    file comes first. Leading folders are dropped to find one, but never the one that names the split.
    """
    parts = [part for part in entry.split("/") if part not in ("", ".", "..")]
    last_start = max((at for at, part in enumerate(parts) if split_named(part)), default=max(len(parts) - 1, 0))
    stated = os.path.normpath(os.path.join(home, base, entry))
    inside = [stated] if (stated + os.sep).startswith(home + os.sep) else []
    beside = [os.path.join(home, *parts[start:]) for start in range(last_start + 1)]
    return next(filter(os.path.exists, (*inside, *beside, stated)), None)
