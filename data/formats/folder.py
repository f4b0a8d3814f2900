"""The files below a folder, by kind, and their contents within a size limit."""

import json
import os
from collections import defaultdict
from pathlib import Path

from ..errors import DataError
from ..images import PathLike
from ..names import split_named

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".avif"}
    | {".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx"}
)
_KINDS = dict.fromkeys(IMAGE_SUFFIXES, "image") | {".yml": ".yaml", ".labels": ".names"}
_VOC_MASKS = ("SegmentationClass", "SegmentationObject")


def list_images(folder: PathLike) -> list[Path]:
    """Every image below `folder`, sorted, without hidden files."""
    return [Path(file) for file in walk(os.fspath(folder)) if kind_of(file) == "image"]


def walk(root: str) -> list[str]:
    """Every visible file below `root`, sorted. Links are followed, but not round a loop."""
    files = []
    pending: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while pending:
        folder, above = pending.pop()
        try:
            real = os.path.realpath(folder)
            if real in above:
                continue
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
                        continue
                    if entry.is_dir():
                        pending.append((entry.path, (*above, real)))
                    elif entry.is_file() or not os.path.exists(entry):  # a broken link is reported when it is read
                        files.append(entry.path)
        except OSError as error:
            raise DataError(f"{folder}: {error.strerror}") from None
    return sorted(files)


def kind_of(file: str) -> str:
    """`image`, or else the suffix in lower case."""
    suffix = file[file.rfind(".") :].lower()
    return _KINDS.get(suffix, suffix)


def parent(file: str) -> str:
    return file.rpartition(os.sep)[0]


def stem(file: str) -> str:
    return file.rpartition(os.sep)[2].rpartition(".")[0]


class Folder:
    """Paths are absolute strings: `Path` objects would cost more than parsing the annotations."""

    def __init__(self, root: str, files: list[str]) -> None:
        self.root = root
        self.files: dict[str, list[str]] = defaultdict(list)
        self._splits: dict[str, str | None] = {}
        self.add(files)

    def add(self, files: list[str]) -> None:
        known = {file for kind in self.files.values() for file in kind}
        for file in files:
            if file not in known and not parent(file).endswith(_VOC_MASKS):
                self.files[kind_of(file)].append(file)

    def split_of(self, file: str) -> str | None:
        """The split that the folders from the root down to `file` name, if any."""
        folder = parent(file)
        if folder not in self._splits:
            parts = folder.removeprefix(parent(self.root)).split(os.sep)
            self._splits[folder] = next(filter(None, map(split_named, reversed(parts))), None)
        return self._splits[folder]


def read_bytes(file: str, limit: int) -> bytes:
    with open(file, "rb", buffering=0) as stream:
        if os.fstat(stream.fileno()).st_size > limit:
            raise DataError(f"{file}: over the limit of {limit >> 20:,} MiB for such a file")
        return stream.read()


def read_text(file: str, limit: int) -> str:
    data = read_bytes(file, limit)
    return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with or without a BOM


def read_lines(file: str, limit: int) -> list[str]:
    """The lines that are not blank, stripped."""
    return list(filter(None, map(str.strip, read_text(file, limit).splitlines())))
