"""Which image each annotation file belongs to, in formats with a file for each image. docs/data.md has the rules."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from ..names import SPLIT_WORDS
from .folder import as_written, fold, kind_of, parent, stem, without_suffix
from .source import Source

IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("annotations", "labels")
_TELLING_WORDS = {*IMAGE_FOLDERS, *LABEL_FOLDERS, *SPLIT_WORDS, "image", "img", "imgs", "annotation", "label"}
_TELLING_WORDS |= {"ann", "anno", "annots", "json", "jsons", "txt", "voc", "xml", "xmls", "yolo"}

Parts = tuple[str, ...]  # a folder's path, folded
Rule = Callable[[Parts], Iterable[Parts]]  # from a folder of annotations to those that may hold its images


def pair_images(source: Source, stated_names: Mapping[str, str], usual: str, described: bool = False) -> dict[str, str]:
    """The image of each annotation file that has one.

    Args:
        stated_names: each file, with the path that it states for its image, if any. Renaming files leaves that path
            stale, so where it lacks the file's stem it only stands in for an image that is not found.
        usual: the name of the folder in which the format's own tool looks for the files.
        described: a file such as `data.yaml` says whose set this is, so nothing but that tool's rule counts.
    """
    folders = _ImageFolders(source.folder.files["image"], usual)
    pairing = _Pairing(source, folders, stated_names)
    for rule in [folders.mirrored, folders.same] if described else [folders.same_or_mirrored]:
        pairing.apply(rule)
    if not (described and pairing.pairs):
        pairing.apply(folders.nested)
        pairing.close_paired_folders()
        pairing.apply(folders.neighbours, is_doubtful=bool(pairing.pairs))
    if not pairing.pairs:
        pairing.apply(folders.all)
    return pairing.pairs


def same_bytes(first: str, second: str) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


def _parts(folder: str) -> Parts:
    return tuple(fold(folder).split("/"))


class _ImageFolders:
    """The folders that hold images, and the rules by which a folder of annotations finds some of them."""

    def __init__(self, images: list[str], usual: str) -> None:
        self.usual = usual
        by_folder: dict[str, dict[str, list[str]]] = {}
        for image in images:
            by_folder.setdefault(parent(image), {}).setdefault(fold(stem(image)), []).append(image)
        self.images: dict[Parts, list[dict[str, list[str]]]] = {}  # by stem; two folders may differ only in case
        self._below: dict[Parts, list[Parts]] = defaultdict(list)
        self._like: dict[Parts, list[Parts]] = defaultdict(list)
        for folder, by_stem in by_folder.items():
            self.images.setdefault(_parts(folder), []).append(by_stem)
        for parts in self.images:
            for length in range(len(parts)):
                self._below[parts[:length]].append(parts)
            for pattern in _patterns(parts):
                self._like[pattern].append(parts)

    def same(self, folder: Parts) -> Iterable[Parts]:
        return [folder]

    def mirrored(self, folder: Parts) -> Iterable[Parts]:
        """`images/train` for `labels/train`."""
        return (mirror for _, mirror in _mirrors(folder, [self.usual]))

    def same_or_mirrored(self, folder: Parts) -> Iterable[Parts]:
        return [folder, *self.mirrored(folder)]

    def nested(self, folder: Parts) -> Iterator[Parts]:
        """`images/train` for `labels`, and `images` for `labels/train`."""
        for at, mirror in _mirrors(folder, LABEL_FOLDERS):
            yield from (mirror[:length] for length in range(at + 1, len(mirror) + 1))
            yield from self._below.get(mirror, ())

    def neighbours(self, folder: Parts) -> Iterable[Parts]:
        """Those whose path differs by one name: changed, added or dropped."""
        return (other for pattern in _patterns(folder) for other in self._like.get(pattern, ()))

    def all(self, _: Parts) -> Iterable[Parts]:
        return self.images


def _mirrors(folder: Parts, names: Iterable[str]) -> Iterator[tuple[int, Parts]]:
    for at, part in enumerate(folder):
        if part in names:
            yield from ((at, (*folder[:at], name, *folder[at + 1 :])) for name in IMAGE_FOLDERS)


def _patterns(folder: Parts) -> Iterator[Parts]:
    """The path with a wildcard in place of each name, and with one added at each place."""
    for at in range(len(folder) + 1):
        yield (*folder[:at], "/", *folder[at + 1 :])
        yield (*folder[:at], "/", *folder[at:])


class _Pairing:
    def __init__(self, source: Source, folders: _ImageFolders, stated_names: Mapping[str, str]) -> None:
        self.source, self.folders, self.stated_names = source, folders, stated_names
        self.stems = {key for group in folders.images.values() for by_stem in group for key in by_stem}
        self.pairs: dict[str, str] = {}
        self.taken: set[str] = set()
        self.stated: dict[str, str] = {}  # the images that files lead to by a path
        self.waiting: dict[str, list[str]] = defaultdict(list)  # the files without an image, by folder
        for file, stated in stated_names.items():
            leads_to = as_written(parent(file), stated) if "/" in stated or "\\" in stated else ""
            if leads_to in source.folder.known and stem(leads_to) == stem(file) and kind_of(leads_to) == "image":
                self.stated[file] = leads_to
            self.waiting[parent(file)].append(file)

    def apply(self, rule: Rule, is_doubtful: bool = False) -> None:
        """`is_doubtful`: the set keeps its other labels elsewhere, so a folder must say by its name what it holds."""
        claims: dict[str, list[str]] = defaultdict(list)
        for folder, files in list(self.waiting.items()):
            found = self._find(files, rule(_parts(folder)))
            if found is None:
                del self.waiting[folder]
            elif found and is_doubtful and not _has_telling_name(*next(iter(found.items()))):
                self.source.problems.add(
                    folder,
                    f"may hold the labels of {parent(next(iter(found.values())))} or a detector's output, as the other "
                    f"labels lie elsewhere; name it `{self.folders.usual}`, or move it away",
                )
            else:
                for file, image in found.items():
                    claims[image].append(file)
                self.waiting[folder] = [file for file in files if file not in found]
        for image, files in claims.items():
            if file := self._choose(image, files):
                self.pairs[file] = image
        self.taken.update(claims)

    def close_paired_folders(self) -> None:
        """Batches reuse names, so a file that has lost its image must not find one in the next batch."""
        for folder in set(map(parent, self.pairs)):
            self.waiting.pop(folder, None)

    def _find(self, files: list[str], folders: Iterable[Parts]) -> dict[str, str] | None:
        """The images of one folder's files. None if that is ambiguous, or if they are labelled elsewhere already."""
        if not files:
            return {}
        split_of = self.source.folder.split_of
        split = split_of(files[0])
        by_stems = [
            by_stem
            for folder in dict.fromkeys(folders)
            for by_stem in self.folders.images.get(folder, ())
            if split is None or split_of(next(iter(by_stem.values()))[0]) in (split, None)
        ]
        found = {}
        for file in files:
            key = self._stem_of_image(file)
            images = [image for by_stem in by_stems for image in by_stem.get(key, ())]
            if file in self.stated and not any(parent(image) == parent(file) for image in images):
                images = [self.stated[file]]
            if images:
                image = self._choose(file, images) if self.taken.isdisjoint(images) else None
                if image is None:
                    return None
                found[file] = image
        return found

    def _stem_of_image(self, file: str) -> str:
        """That of `a.xml` or `a.jpg.xml`, or else the one that it states."""
        own = fold(stem(file))
        if own in self.stems or (own := without_suffix(own)) in self.stems:
            return own
        return without_suffix(self._stated_name(file))

    def _stated_name(self, file: str) -> str:
        return fold(self.stated_names.get(file, "").strip()).rpartition("/")[2]

    def _choose(self, one: str, partners: list[str]) -> str | None:
        """The partner of an image or an annotation file. Where several are as likely, that is a problem."""
        if len(partners) == 1:
            return partners[0]

        def likelihood(other: str) -> tuple[bool, ...]:
            file, image = (one, other) if one in self.stated_names else (other, one)
            name = fold(os.path.basename(image))
            return (
                fold(stem(file)) in (name, without_suffix(name)),
                parent(other) == parent(one) or _has_telling_name(other, one),
                name in (self._stated_name(file), fold(stem(file))),
                stem(file) == stem(image),
            )

        best = max(map(likelihood, partners))
        first, *others = sorted((p for p in partners if likelihood(p) == best), key=lambda p: parent(p) != parent(one))
        if rival := next((other for other in others if not same_bytes(first, other)), None):
            self.source.problems.add(one, f"may belong with {first} or with {rival}; move one of them away")
            return None
        return first


def _has_telling_name(file: str, partner: str) -> bool:
    """Whether the folders of `file` that its partner does not share are named as `xml` or `train_images` is."""
    names = set(_parts(parent(file))) - set(_parts(parent(partner)))
    words = [re.findall(r"[^\W\d_]+", name) for name in names]
    return all(own and _TELLING_WORDS.issuperset(own) for own in words)
