"""The names that a YOLO set's class numbers stand for."""

from collections.abc import Sequence

from ..errors import MAX_CONFIG_BYTES
from .folder import is_below, parent, stem
from .source import Source
from .text import read_text
from .yolo_config import Config
from .yolo_rows import looks_like_rows


class ClassLists:
    """From the YAML file, or else the class files, or else the user's `classes`. Without any, classes go by number."""

    def __init__(self, source: Source, config: Config) -> None:
        self._source, self._config = source, config
        self.files = _class_files(source, config)
        self._names = {} if config.names else {file: _read_names(source, file) for file in self.files}
        self._by_folder: dict[str, Sequence[str] | None] = {}
        numbered = [str(index) for index in range(config.class_count)]
        self._fallback = source.classes or numbered or None

    def names_for(self, file: str) -> Sequence[str] | None:
        if (folder := parent(file)) not in self._by_folder:
            self._by_folder[folder] = self._config.names or self._nearest(file) or self._fallback
        return self._by_folder[folder]

    def declare(self) -> None:
        """Give the source its classes, once it has its records."""
        source = self._source
        source.class_lists = list(filter(None, [self._config.names, *self._names.values()]))
        if not source.class_lists and not source.classes:
            highest = max((int(name) for record in source.records for name in record.names), default=-1)
            source.class_lists = [[str(index) for index in range(max(highest + 1, self._config.class_count))]]
            source.findings.remarks.append("no file names the classes, so they go by number")

    def _nearest(self, file: str) -> list[str]:
        """labelImg writes a list into each folder, and they may differ: the nearest folder upwards that holds one."""
        split_of = self._source.folder.split_of
        folder = parent(file)
        while folder and not any(is_below(other, folder) for other in self._names):
            folder = parent(folder)
        below = [other for other in self._names if not folder or is_below(other, folder)]
        near = [other for other in below if parent(other) == folder]
        near = near or [other for other in below if split_of(other) == split_of(file)] or below
        for other in near[1:]:
            if self._names[other] != self._names[near[0]]:
                self._source.problems.add(other, f"lists other classes than {near[0]}; move one of them away")
        return self._names[near[0]] if near else []


def _class_files(source: Source, config: Config) -> list[str]:
    texts = source.folder.files[".txt"]
    usual = source.folder.files[".names"] + [file for file in texts if stem(file).lower() in ("classes", "_classes")]
    if config.names_file in usual:
        return [config.names_file]
    if source.classes and all(name.isdecimal() for name in source.classes):  # a model that knows only numbers
        return usual
    if config.names_file:
        return [config.names_file]
    if usual:
        return usual
    stems = source.folder.image_stems
    makesense = (file for file in texts if stem(file).lower() == "labels" and stem(file) not in stems)
    return [file for file in makesense if looks_like_rows(file) is False]


def _read_names(source: Source, file: str) -> list[str]:
    with source.problems.reading(file):
        names = [line.strip() for line in read_text(file, MAX_CONFIG_BYTES).strip().splitlines()]
        if "" in names:
            raise ValueError(f"line {names.index('') + 1} is blank, so the later classes' numbers are unclear")
        return names
    return []
