"""Which file a path in a list, a COCO file or a CVAT file stands for. docs/data.md has the rules."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from ..errors import MAX_LIST_BYTES
from ..names import split_key, split_named
from .folder import Folder, as_written, fold, is_below, parent, stem, without_suffix
from .image_folders import IMAGE_FOLDERS, LABEL_FOLDERS
from .source import UNSPLIT, Record, Source
from .text import read_lines

_USUAL_FOLDERS = {*IMAGE_FOLDERS, *LABEL_FOLDERS, "data"}  # the last is FiftyOne's


class Finder:
    """Finds files by the end of their path, since lists and annotations often hold the paths of another machine."""

    def __init__(self, folder: Folder, files: list[str], splits: Collection[str]) -> None:
        """A split among `splits` that has a folder of its own takes no file from another split's."""
        self._folder, self._splits, self._all = folder, splits, set(files)
        self._files: dict[str, dict[str, list[str]]] = {}  # by the end of the folder's path, then by stem
        self._split_of: dict[str, str | None] = {}  # by folder
        by_folder = defaultdict(list)
        for file in files:
            by_folder[parent(file)].append((fold(stem(file)), file))
        for path, members in by_folder.items():
            names = map(split_key, folder.names_above(members[0][1]))
            own = next((name for name in names if name in splits), None)
            self._split_of[path] = folder.split_of(members[0][1]) or own
            for ending in _endings(fold(path.removeprefix(folder.root))):
                by_stem = self._files.setdefault(ending, {})
                for key, file in members:
                    by_stem.setdefault(key, []).append(file)

    def find_all(self, names: Sequence[str], home: str, split: str) -> list[list[str]]:
        """The files that each name may mean, when a file in the folder `home` states it for `split`."""
        has_own_folder = split in self._splits and split in self._split_of.values()
        found = []
        chosen: set[str] = set()  # the folders that won a tie
        rejected: set[str] = set()
        for name in names:
            folder = name.replace("\\", "/").rpartition("/")[0]
            if folder and (written := as_written(home, name)) in self._all:
                found.append([written])
                continue
            files = self._by_ending(name)
            if has_own_folder and not self._names_a_split(folder):
                files = [file for file in files if self._split_of[parent(file)] in (split, None)]
            if len(files) > 1:
                rejected.update(map(parent, files))
                files = self._likeliest(files, name, home, split)
                chosen.update(map(parent, files))
            found.append(files)
        # A folder of namesakes, such as masks or previews, must not stand in for a missing file.
        if namesakes := rejected - chosen:
            for name, files in zip(names, found, strict=True):
                if "/" not in fold(name):
                    files[:] = [file for file in files if parent(file) not in namesakes]
        return found

    def _names_a_split(self, folder: str) -> bool:
        return bool(folder) and any(key in self._splits or usual for key, usual in _split_names(folder))

    def _by_ending(self, name: str) -> list[str]:
        """The name may lack its suffix, or have another."""
        folder, _, base = fold(name).rpartition("/")
        by_stem = next((self._files[ending] for ending in _endings(folder) if ending in self._files), {})
        return list(by_stem.get(without_suffix(base)) or by_stem.get(base, []))

    def _likeliest(self, files: list[str], name: str, home: str, split: str) -> list[str]:
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]

        def starts_in_usual_folder(file: str) -> bool:
            start = file.split(os.sep)[: -len(parts)][-1:]
            return any(folder.lower() in _USUAL_FOLDERS or split_key(folder) == split for folder in start)

        tests: list[Callable[[str], bool]] = [
            lambda file: file.endswith(os.sep + parts[-1]),
            lambda file: self._split_of[parent(file)] == split,
            lambda file: file == as_written(home, name),
            lambda file: is_below(file, home),
            lambda file: is_below(file, parent(home)),
            starts_in_usual_folder,
        ]
        for test in tests:
            if len(files := list(filter(test, files)) or files) == 1:
                break
        return files


@functools.lru_cache(maxsize=1024)
def _endings(folder: str) -> list[str]:
    """`a/b`, `b` and the empty string, for `a/b`."""
    parts = [part for part in folder.split("/") if part not in ("", ".")]
    return ["/".join(parts[start:]) for start in range(len(parts) + 1)]


@functools.lru_cache(maxsize=1024)
def _split_names(folder: str) -> list[tuple[str, bool]]:
    return [(split_key(part), bool(split_named(part))) for part in folder.split("/")]


def add_named_images(source: Source, groups: Sequence[tuple[str, str, list[Record]]]) -> None:
    """Find the images that records name, and add the records. Each group is a file, a split and its records."""
    finder = Finder(source.folder, source.folder.files["image"], {split for _, split, _ in groups})
    labelled = {split for _, split, records in groups if any(record.names for record in records)}
    for file, split, records in groups:
        found = finder.find_all([record.image for record in records], parent(file), split)
        if labelled and split not in labelled:
            reason = f"as the split {split!r} has no objects"
            source.left_out |= {images[0]: reason for images in found if images}
        elif len(groups) > 1 and not any(found):  # as when only val2017 was downloaded
            source.findings.add("{split with none of its|splits with none of their} images present, left out", file)
        else:
            _add_records(source, None if split == UNSPLIT else (split,), zip(records, found, strict=True))


def _add_records(source: Source, splits: Sequence[str] | None, found: Iterable[tuple[Record, list[str]]]) -> None:
    seen = set()
    for record, images in found:
        if len(images) != 1:
            cause = f"may be {images[0]} or {images[1]}" if images else "was not found"
            source.problems.add(record.file, f"the image {record.image!r:.200} {cause}")
        elif images[0] in seen:
            source.problems.add(record.file, f"two entries describe {images[0]}")
        else:
            record.image = images[0]
            seen.add(record.image)
            source.add(record, splits)


def split_lists(source: Source) -> list[tuple[str, str]]:
    """Lists such as `train.txt` that lie apart from the images, with their splits."""
    stems = source.folder.image_stems
    named = ((split_named(stem(file)), file) for file in source.folder.files[".txt"] if stem(file) not in stems)
    return [(split, file) for split, file in named if split]


def read_lists(source: Source, lists: list[tuple[str, str]]) -> list[tuple[str, str, list[str]]]:
    """Each list's split, file and lines."""
    read = []
    for split, file in lists:
        with source.problems.reading(file):
            read.append((split, file, read_lines(file, MAX_LIST_BYTES)))
            if not read[-1][2]:
                source.findings.add("empty split {list|lists} left out", file)
    return read


def find_listed(
    source: Source, lists: list[tuple[str, str, list[str]]], files: list[str], what: str
) -> dict[str, list[str]]:
    """The splits of each of `files` that is listed."""
    if not lists:
        return {}
    finder = Finder(source.folder, files, ())
    listed: dict[str, list[str]] = {}
    for split, file, names in lists:
        for name, found in zip(names, finder.find_all(names, parent(file), split), strict=True):
            if len(found) != 1:
                cause = f"may be {found[0]} or {found[1]}" if found else f"has no {what}"
                source.problems.add(file, f"{name!r:.200} {cause}")
            elif split in listed.setdefault(found[0], []):
                source.findings.add("repeated {line|lines} dropped", file)
            else:
                listed[found[0]].append(split)
    return listed
