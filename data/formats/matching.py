"""Which file a name stands for, and which image an annotation belongs to."""

import functools
import itertools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ..errors import MAX_LIST_BYTES
from ..names import split_named
from .folder import kind_of, parent, read_lines, stem
from .source import Source

_USUAL_FOLDERS = {"images", "jpegimages", "annotations", "labels"}


def _fold(name: str) -> str:
    """A path as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).lower().replace("\\", "/")


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if kind_of(name) in ("image", ".xml") else name


class Finder:
    """Finds files by the end of their path, since lists and JSON hold the paths of another machine."""

    def __init__(self, files: Iterable[str], root: str) -> None:
        self._files: dict[str, dict[str, list[str]]] = {}  # by the end of the folder's path, then by stem
        by_folder = defaultdict(list)
        for file in files:
            by_folder[parent(file)].append((_fold(stem(file)), file))
        for folder, members in by_folder.items():
            for ending in _endings(_fold(folder.removeprefix(root))):
                by_stem = self._files.setdefault(ending, {})
                for key, file in members:
                    by_stem.setdefault(key, []).append(file)

    def find(self, name: str) -> list[str]:
        """The files that `name` may mean. It may lack its suffix, or have another."""
        folder, _, base = _fold(name).rpartition("/")
        by_stem = next((self._files[ending] for ending in _endings(folder) if ending in self._files), {})
        files = by_stem.get(_without_suffix(base)) or by_stem.get(base, [])
        if len(files) > 1:
            exact = os.sep + name.replace("\\", "/").rpartition("/")[2]
            return [file for file in files if file.endswith(exact)] or files
        return files


@functools.lru_cache(maxsize=1024)
def _endings(folder: str) -> list[str]:
    """`a/b`, `b` and the empty string, for `a/b`."""
    parts = [part for part in folder.split("/") if part not in ("", ".")]
    return ["/".join(parts[start:]) for start in range(len(parts) + 1)]


@functools.lru_cache(maxsize=4096)
def _distance(first: str, second: str) -> tuple[int, int]:
    """How far apart two folders are; usual names win a tie."""
    differing = set(_fold(first).split("/")) ^ set(_fold(second).split("/"))
    return len(differing), len(differing - _USUAL_FOLDERS)


def nearest(source: Source, files: list[str], to: str, split: str | None) -> list[str]:
    """Those of `files` that lie closest to the file `to`, preferring the folders of `split`."""
    if len(files) < 2:
        return files
    ranks = [(source.folder.split_of(file) != split, _distance(parent(file), parent(to))) for file in files]
    best = min(ranks)
    return [file for file, rank in zip(files, ranks, strict=True) if rank == best]


def split_lists(source: Source) -> list[tuple[str, str]]:
    """Lists such as `train.txt` that lie apart from the images, with their splits."""
    stems = {stem(image) for image in source.folder.files["image"]}
    named = ((split_named(stem(file)), file) for file in source.folder.files[".txt"] if stem(file) not in stems)
    return [(split, file) for split, file in named if split]


def read_lists(source: Source, lists: list[tuple[str, str]], files: list[str], what: str) -> dict[str, list[str]]:
    """The splits of each of `files` that is listed."""
    finder = Finder(files, source.folder.root)
    listed: dict[str, list[str]] = {}
    for split, file in lists:
        with source.problems.reading(file):
            if not (names := read_lines(file, MAX_LIST_BYTES)):
                source.findings.add("empty split lists left out", file)
            for name in names:
                found = nearest(source, finder.find(name), file, split)
                if len(found) != 1:
                    cause = f"may be {found[0]} or {found[1]}" if found else f"has no {what}"
                    source.problems.add(file, f"{name!r:.200} {cause}")
                elif split in listed.setdefault(found[0], []):
                    source.findings.add("repeated lines dropped", file)
                else:
                    listed[found[0]].append(split)
    return listed


class _Option(NamedTuple):
    """An image that an annotation file may belong to. The lowest rank is the likeliest."""

    rank: tuple[bool, tuple[int, int], bool]  # by another stem; the distance; not the name stated
    file: str
    image: str
    has_namesakes: bool


def pair_images(source: Source, annotations: Mapping[str, str]) -> dict[str, str]:
    """The image of each annotation file that has one: the nearest with the same stem.

    `annotations` gives the image name that each file states, if any. Renaming files leaves that name stale, so
    it only settles ties, and stands in where no image has the stem.
    """
    pairs = {}
    taken: dict[str, tuple[object, str]] = {}  # a file or an image: the rank of its pair, and its partner
    closest: dict[tuple[str, str], tuple[int, int]] = {}

    def is_far_fetched(option: _Option) -> bool:
        """Batches reuse names, so a file that has lost its partner must not find one in the next batch."""
        distance = option.rank[1]
        folders = ("annotations", parent(option.file)), ("images", parent(option.image))
        with_closer_partners = sum(closest.setdefault(folder, distance) < distance for folder in folders)
        return with_closer_partners + option.has_namesakes > 1

    for rank, group in itertools.groupby(sorted(_options(source, annotations)), lambda option: option.rank):
        options = list(group)
        doubtful = {option.file for option in options if is_far_fetched(option)}
        for _, file, image, _ in options:
            if file in doubtful:
                continue
            if file not in taken and image not in taken:
                pairs[file] = image
                taken[file], taken[image] = (rank, image), (rank, file)
            for one, other in (file, image), (image, file):
                if other not in taken and taken[one][0] == rank:
                    source.problems.add(one, f"may belong with {taken[one][1]} or with {other}; move one of them away")
    return pairs


def _options(source: Source, annotations: Mapping[str, str]) -> Iterator[_Option]:
    split_of = source.folder.split_of
    images: dict[str, dict[str, list[str]]] = {}  # by stem, then by folder
    for image in source.folder.files["image"]:
        images.setdefault(_fold(stem(image)), {}).setdefault(parent(image), []).append(image)
    image_folders = {folder for by_folder in images.values() for folder in by_folder}

    @functools.cache
    def partners(folder: str) -> list[str]:
        """The nearest folders of images. Trying them first keeps many folders of `0001.jpg` from taking n² time."""
        if folder in image_folders:
            return [folder]
        best = min(_distance(folder, other) for other in image_folders)
        return [other for other in image_folders if _distance(folder, other) == best]

    for file, stated in annotations.items():
        stated = _fold(stated.strip()).rpartition("/")[2]
        own = _fold(stem(file))
        same_stem = images.get(own) or images.get(_without_suffix(own))
        by_folder = same_stem or images.get(_without_suffix(stated), {})
        near = [folder for folder in partners(parent(file)) if folder in by_folder] if len(by_folder) > 1 else []
        for folder in near or by_folder:
            for image in by_folder[folder]:
                if len({split_of(file), split_of(image)} - {None}) < 2:
                    rank = not same_stem, _distance(parent(file), folder), not _fold(image).endswith("/" + stated)
                    yield _Option(rank, file, image, len(by_folder) > 1)
