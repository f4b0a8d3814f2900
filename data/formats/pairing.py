"""Which image each annotation file belongs to, in formats with a file for each image. docs/data.md has the rules."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Mapping

from ..names import SPLIT_WORDS
from .folder import as_written, fold, kind_of, parent, stem, without_suffix
from .image_folders import IMAGE_FOLDERS, LABEL_FOLDERS, ImageFolders, Rule, parts_of
from .source import Source

_TELLING_WORDS = {*IMAGE_FOLDERS, *LABEL_FOLDERS, *SPLIT_WORDS, "image", "img", "imgs", "annotation", "label"}
_TELLING_WORDS |= {"ann", "anno", "annots", "json", "jsons", "txt", "voc", "xml", "xmls", "yolo"}


def pair_images(source: Source, stated_names: Mapping[str, str], usual: str, described: bool = False) -> dict[str, str]:
    """The image of each annotation file that has one.

    Args:
        stated_names: each file, with the path that it states for its image, if any. Renaming files leaves that path
            stale, so where it lacks the file's stem it only stands in for an image that is not found.
        usual: the name of the folder in which the format's own tool looks for the files.
        described: a file such as `data.yaml` says whose set this is, so nothing but that tool's rule counts.
    """
    folders = ImageFolders(dict.fromkeys(map(parent, source.folder.files["image"])), usual)
    pairing = _Pairing(source, folders, stated_names)
    for rule in [folders.mirrored, folders.same] if described else [folders.same_or_mirrored]:
        pairing.apply(rule, is_the_tools_own=True)
    if not (described and pairing.pairs):
        pairing.apply(folders.nested)
        pairing.close_paired_folders()
        pairing.apply(folders.neighbours)
    if not pairing.pairs:
        pairing.apply(folders.anywhere)
    return pairing.pairs


def same_bytes(first: str, second: str) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except OSError:
        return False


class _Pairing:
    def __init__(self, source: Source, folders: ImageFolders, stated_names: Mapping[str, str]) -> None:
        self.source, self.folders, self.stated_names = source, folders, stated_names
        self.images: dict[str, dict[str, list[str]]] = {}  # by stem, then by folder
        for image in source.folder.files["image"]:
            self.images.setdefault(fold(stem(image)), {}).setdefault(parent(image), []).append(image)
        self.pairs: dict[str, str] = {}
        self.taken: set[str] = set()
        self.stated: dict[str, str] = {}  # the images that files lead to by a path
        self.waiting: dict[str, list[str]] = defaultdict(list)  # the files without an image, by folder
        for file, stated in stated_names.items():
            leads_to = as_written(parent(file), stated) if "/" in stated or "\\" in stated else ""
            if leads_to in source.folder.known and stem(leads_to) == stem(file) and kind_of(leads_to) == "image":
                self.stated[file] = leads_to
            self.waiting[parent(file)].append(file)

    def apply(self, rule: Rule, is_the_tools_own: bool = False) -> None:
        # Where the set keeps its other labels in a likelier place, a folder must say by its name what it holds.
        is_doubtful = bool(self.pairs) and not is_the_tools_own
        claims: dict[str, list[str]] = defaultdict(list)
        for folder, files in list(self.waiting.items()):
            found = self._find(files, self.folders.find(rule, folder)) if files else None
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
            if chosen := self._choose(image, files):
                self.pairs[chosen] = image
        self.taken.update(claims)

    def close_paired_folders(self) -> None:
        """Batches reuse names, so a file that has lost its image must not find one in the next batch."""
        for folder in set(map(parent, self.pairs)):
            self.waiting.pop(folder, None)

    def _find(self, files: list[str], folders: set[str]) -> dict[str, str] | None:
        """The images of one folder's files. None if that is ambiguous, or if it is a second folder of their labels."""
        split_of = self.source.folder.split_of
        if split := split_of(files[0]):
            folders = {folder for folder in folders if split_of(folder + os.sep) in (split, None)}
        found, already_labelled = {}, 0
        for file in files:
            by_folder = self.images.get(self._stem_of_image(file), {})
            images = [image for folder in sorted(by_folder.keys() & folders) for image in by_folder[folder]]
            if file in self.stated and not any(parent(image) == parent(file) for image in images):
                images = [self.stated[file]]
            if not self.taken.isdisjoint(images):
                already_labelled += 1
            elif images:
                if (image := self._choose(file, images)) is None:
                    return None
                found[file] = image
        return None if already_labelled >= max(len(found), 1) else found

    def _stem_of_image(self, file: str) -> str:
        """That of `a.xml` or `a.jpg.xml`, or else the one that it states."""
        own = fold(stem(file))
        if own in self.images or (own := without_suffix(own)) in self.images:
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
    names = set(parts_of(parent(file))) - set(parts_of(parent(partner)))
    words = [re.findall(r"[^\W\d_]+", name) for name in names]
    return all(own and _TELLING_WORDS.issuperset(own) for own in words)
