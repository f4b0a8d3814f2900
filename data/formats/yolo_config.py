"""The file that describes a YOLO set: Ultralytics' YAML, or Darknet's `.data`."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ..errors import MAX_CONFIG_BYTES, MAX_UNNAMED_CLASSES
from ..names import split_named
from .folder import Folder, kind_of, parent, stem
from .source import Source
from .text import head, read_lines, read_text
from .yolo_paths import add_outside, locate

_NULLS = ("", "~", "null", "None")


@dataclass
class Config:
    file: str = ""
    names: list[str] = field(default_factory=list)
    names_file: str = ""
    class_count: int = 0
    places: list[tuple[str, str]] = field(default_factory=list)  # a split, and a folder of its images or one image
    lists: list[tuple[str, str]] = field(default_factory=list)  # a split, and a list of its images
    entries: dict[tuple[str, str], str] = field(default_factory=dict)  # each of those, as it was written
    has_keypoints: bool = False

    @property
    def is_yaml(self) -> bool:
        return kind_of(self.file) == ".yaml"

    @property
    def has_splits(self) -> bool:
        """Whether no other list counts. Darknet's file has no key for a test split."""
        return self.is_yaml and bool(self.places or self.lists)


def yaml_files(folder: Folder) -> list[str]:
    """Those that describe a data set: one called `data`, or else any with `names`, or with `nc` and `train`."""
    files = folder.files[".yaml"]
    return [file for file in files if stem(file) == "data"] or list(filter(_describes_data, files))


def _describes_data(file: str) -> bool:
    keys = set(re.findall(rb"\b(names|nc|train)\W?\s*:", head(file, MAX_CONFIG_BYTES)))
    return b"names" in keys or keys == {b"nc", b"train"}


def darknet_files(folder: Folder) -> list[str]:
    return [file for file in folder.files[".data"] if re.search(rb"\b(train|valid|names)\s*=", head(file))]


def read_config(source: Source) -> Config:
    files = yaml_files(source.folder) or darknet_files(source.folder)
    configs: list[Config] = []
    for file in files:
        with source.problems.reading(file):
            config = Config(file)
            if not (configs and config.is_yaml):
                (_read_yaml if config.is_yaml else _read_darknet)(source, config)
            configs.append(config)
    for other in configs[1:]:
        if other.is_yaml or (other.lists, other.names_file) != (configs[0].lists, configs[0].names_file):
            source.problems.add(other.file, f"describes the data, as does {files[0]}; give the path of the one to use")
    return configs[0] if configs else Config()


def _read_darknet(source: Source, config: Config) -> None:
    for line in read_lines(config.file, MAX_CONFIG_BYTES):
        key, _, entry = (part.strip() for part in line.partition("="))
        if key == "names" and entry:
            config.names_file = locate(parent(config.file), "", entry) or ""
        elif split := split_named(key):
            # A list such as test.txt keeps its name, though Darknet's only key for it is `valid`.
            split = split_named(os.path.splitext(entry.replace("\\", "/").rpartition("/")[2])[0]) or split
            if split not in dict(config.lists):
                _add_split(source, config, split, entry, "", is_needed=False)


def _read_yaml(source: Source, config: Config) -> None:
    try:
        # BaseLoader builds only strings, lists and dicts: no tag runs code, and a class called `no` stays text.
        document = yaml.load(read_text(config.file, MAX_CONFIG_BYTES), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"malformed YAML ({' '.join(str(error).split()):.300})") from None
    if not isinstance(document, dict):
        raise ValueError("expected keys such as `names` and `train`")
    if "nc" in document and document.get("names", "") in _NULLS:
        config.class_count = _class_count(document["nc"])
    else:
        config.names = _names(document.get("names"))
    config.has_keypoints = "kpt_shape" in document
    base = document.get("path", "")
    for key, entries in document.items():
        if not (split := split_named(key)):
            continue
        entries = entries if isinstance(entries, list) else [entries]
        for entry in entries:
            if not isinstance(entry, str) or not isinstance(base, str):
                raise ValueError(f"`path` must be a path, and `{key}` a path or a list of paths")
            if "roboflow" in document and re.fullmatch(r"\.\./(train|valid|test)/images", entry):
                entry = entry.removeprefix("../")  # it means the folder beside this file, whatever lies above
            # Roboflow names all three splits, whether or not it wrote them. One of several parts must be there.
            is_needed = split == "train" or len(entries) > 1
            _add_split(source, config, split, entry, "" if base in _NULLS else base, is_needed)


def _class_count(count: Any) -> int:
    if not (isinstance(count, str) and count.isdecimal() and 0 < int(count) <= MAX_UNNAMED_CLASSES):
        raise ValueError(f"without `names`, `nc` must be a number of classes from 1 to {MAX_UNNAMED_CLASSES:,}")
    return int(count)


def _names(names: Any) -> list[str]:
    if isinstance(names, dict):
        numbered = {int(key): name for key, name in names.items() if key.isdecimal()}
        names = [numbered.get(index) for index in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("`names` must list the classes, or number them from 0 without gaps")
    return [name.strip() for name in names]


def _add_split(source: Source, config: Config, split: str, entry: str, base: str, is_needed: bool) -> None:
    if entry in _NULLS:
        return
    path = locate(parent(config.file), base, entry)
    if path is None and is_needed:
        raise ValueError(f"`{split}` names {entry!r:.200}, which was not found")
    if path is None:
        where = source.findings.relative(config.file)
        source.findings.remarks.append(
            f"the split {split!r} is left out: {where} names {entry!r:.200}, which is absent"
        )
        return
    parts = config.lists if os.path.isfile(path) and kind_of(path) != "image" else config.places
    # The end of an absent part's path must not lead to another part.
    if (other := config.entries.setdefault((split, path), entry)) != entry:
        raise ValueError(f"`{split}` names {other!r:.200} and {entry!r:.200}, which both lead to {path}")
    parts.append((split, path))
    add_outside(source.folder, path)
