"""Where the paths in a YOLO set's YAML or Darknet file lead. docs/data.md has the rules."""

import os
from collections.abc import Iterator

from ..names import split_named
from .folder import Folder, as_written, is_below, kind_of, parent


def locate(home: str, base: str, entry: str) -> str | None:
    """The file or folder that `entry` means below `base`, when a file in the folder `home` states them."""
    if os.path.exists(written := as_written(as_written(home, base), entry)):
        return written
    # The path is another machine's, so look for its end. The folder that names the split is never dropped.
    parts = _names(entry)
    last_start = max((at for at, part in enumerate(parts) if split_named(part)), default=max(len(parts) - 1, 0))
    bases = _names(base)
    homes = [os.path.join(home, *bases[start:]) for start in range(len(bases) + 1)]
    for find in _exactly, _by_split:
        for start in range(last_start + 1):
            found = {os.path.realpath(path): path for folder in homes for path in find(folder, parts[start:])}
            if len(found) > 1:
                raise ValueError("{!r:.200} may be {} or {}; correct the path".format(entry, *found.values()))
            if found:
                return found.popitem()[1]
    return None


def _names(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..") and part[-1] != ":"]


def _exactly(folder: str, parts: list[str]) -> Iterator[str]:
    return filter(os.path.exists, [os.path.join(folder, *parts)])


def _by_split(folder: str, parts: list[str]) -> Iterator[str]:
    """Whatever the case, and with `val` standing for `valid`."""
    if not parts:
        yield from _exactly(folder, [])
    elif os.path.isdir(folder):
        for name in sorted(os.listdir(folder)):
            if _key(name) == _key(parts[0]):
                yield from _by_split(os.path.join(folder, name), parts[1:])


def _key(name: str) -> tuple[str, str]:
    start, suffix = os.path.splitext(name.lower())
    return (split_named(start) if start.isalpha() else None) or start, suffix


def add_outside(folder: Folder, path: str) -> None:
    """Add a split that lies outside the set's folder, with its labels."""
    if kind_of(path) == "image" and os.path.isfile(path):
        add_outside_image(folder, path)
    elif not is_below(path, folder.root):
        images = parent(path) if os.path.isfile(path) else path
        for tree in filter(os.path.isdir, dict.fromkeys([images, _labels_folder(images)])):
            folder.add_tree(tree)


def add_outside_image(folder: Folder, image: str) -> None:
    if image not in folder.known and kind_of(image) == "image" and os.path.isfile(image):
        label = os.path.splitext(os.path.basename(image))[0] + ".txt"
        labels = (os.path.join(place, label) for place in (_labels_folder(parent(image)), parent(image)))
        folder.add([image, *filter(os.path.isfile, labels)])


def _labels_folder(images: str) -> str:
    for name in "images", "JPEGImages":  # Ultralytics' rule, and Darknet's
        start, found, end = (images + os.sep).rpartition(f"{os.sep}{name}{os.sep}")
        if found:
            return os.path.normpath(os.path.join(start + os.sep, "labels", end))
    return images
