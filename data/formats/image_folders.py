"""The rules by which a folder of annotations finds the folders that may hold its images."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from .folder import fold

IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("annotations", "labels")

Parts = tuple[str, ...]  # a folder's path, folded
Rule = Callable[[Parts], Iterable[Parts]]


def parts_of(folder: str) -> Parts:
    return tuple(fold(folder).split("/"))


class ImageFolders:
    """Each rule looks folders up in an index, so that thousands of them do not take n² time."""

    def __init__(self, folders: Iterable[str], usual: str) -> None:
        """`usual` is the name of the folder in which the format's own tool looks for annotations."""
        self.usual = usual
        self._paths: dict[Parts, list[str]] = defaultdict(list)  # two folders may differ only in case
        self._below: dict[Parts, list[Parts]] = defaultdict(list)
        self._like: dict[Parts, list[Parts]] = defaultdict(list)
        self._with_name: dict[str, list[Parts]] = defaultdict(list)
        for folder in folders:
            self._paths[parts_of(folder)].append(folder)
        for parts in self._paths:
            for length in range(len(parts)):
                self._below[parts[:length]].append(parts)
            for pattern in _patterns(parts):
                self._like[pattern].append(parts)
            for name in set(parts):
                self._with_name[name].append(parts)

    def find(self, rule: Rule, folder: str) -> set[str]:
        return {path for parts in rule(parts_of(folder)) for path in self._paths.get(parts, ())}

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

    def anywhere(self, folder: Parts) -> Iterable[Parts]:
        """Those that have one of its names, as `raw/day` has for `work/day/boxes`, or else all."""
        sharing = (self._with_name.get(name, []) for name in folder)
        return min((some for some in sharing if some), key=len, default=list(self._paths))


def _mirrors(folder: Parts, names: Iterable[str]) -> Iterator[tuple[int, Parts]]:
    for at, part in enumerate(folder):
        if part in names:
            yield from ((at, (*folder[:at], name, *folder[at + 1 :])) for name in IMAGE_FOLDERS)


def _patterns(folder: Parts) -> Iterator[Parts]:
    """The path with a wildcard in place of each name, and with one added at each place."""
    for at in range(len(folder) + 1):
        yield (*folder[:at], "/", *folder[at + 1 :])
        yield (*folder[:at], "/", *folder[at:])
