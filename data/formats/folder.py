"""The files below a folder, by kind."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..errors import DataError
from ..images import PathLike
from ..names import split_named

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".avif"}
    | {".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx"}
)
DRAWN_SUFFIX, DRAWN_VIDEO_SUFFIX = ".boxes.jpg", ".boxes.mp4"
CONTACT_SHEET = "contact_sheet.jpg"

_UNREAD_IMAGES = (".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".jxl", ".nef", ".psd", ".tga")
_KINDS = dict.fromkeys(IMAGE_SUFFIXES, "image") | dict.fromkeys(_UNREAD_IMAGES, "unread image")
_KINDS |= {".yml": ".yaml", ".labels": ".names"}
_VOC_MASKS = ("SegmentationClass", "SegmentationObject")
_YOLO_OUTPUT = re.compile(r"/runs/(detect|obb|pose|segment|track|([^/]+/)?(exp|predict)-?\d*)/")


def list_images(folder: PathLike) -> list[Path]:
    """Every image below `folder`, sorted, without hidden files, our own drawings and what run folders hold."""
    files, _ = walk(os.fspath(folder))
    runs = _run_folders(os.fspath(folder), files)
    return [Path(file) for file in files if kind_of(file) == "image" and not _is_ours(file, runs)]


def walk(root: str) -> tuple[list[str], list[str]]:
    """Every visible file below `root`, sorted, and the links that lead nowhere or back to a folder above them.

    A link that leads nowhere is among the files too, so that a reader which needs it says so.
    """
    files, bad_links = [], []
    pending: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while pending:
        folder, above = pending.pop()
        real = os.path.join(os.path.realpath(folder), "")
        holds_the_set = any(other.startswith(real) for other in above)
        if real in above or (holds_the_set and os.path.basename(folder) != "images"):  # `images` may mean just that
            bad_links.append(folder)
            continue
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
                        continue
                    if entry.is_symlink() and not os.path.exists(entry):
                        bad_links.append(entry.path)
                        files.append(entry.path)
                    elif entry.is_dir():
                        pending.append((entry.path, (*above, real)))
                    elif entry.is_file():
                        files.append(entry.path)
        except OSError as error:
            raise DataError(f"{folder}: {error.strerror}") from None
    return sorted(files), sorted(bad_links)


def _run_folders(root: str, files: list[str]) -> tuple[str, ...]:
    """Those of our runs below `root`, each with its last separator."""
    folders = [file.removesuffix("config.json") for file in files if file.endswith(os.sep + "config.json")]
    return tuple(
        folder
        for folder in folders
        if folder != os.path.join(root, "") and any(map(os.path.exists, (folder + "last.pt", folder + "metrics.jsonl")))
    )


def _is_ours(file: str, runs: tuple[str, ...]) -> bool:
    return file.endswith((DRAWN_SUFFIX, os.sep + CONTACT_SHEET)) or file.startswith(runs)


def kind_of(file: str) -> str:
    """`image`, or else the suffix in lower case."""
    suffix = file[file.rfind(".") :].lower()
    return _KINDS.get(suffix, suffix)


def parent(file: str) -> str:
    return file.rpartition(os.sep)[0]


def stem(file: str) -> str:
    return file.rpartition(os.sep)[2].rpartition(".")[0]


def fold(name: str) -> str:
    """A path as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).lower().replace("\\", "/")


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if kind_of(name) in ("image", ".xml", ".json") else name


def as_written(folder: str, path: str) -> str:
    """Where a path that was written on any system leads from `folder`."""
    return os.path.normpath(os.path.join(folder, path.replace("\\", "/")))


def is_below(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(os.path.join(folder, ""))


class Folder:
    """Paths are absolute strings: `Path` objects would cost more than parsing the annotations."""

    def __init__(self, root: str, files: Iterable[str] = ()) -> None:
        self.root = root
        self.files: dict[str, list[str]] = defaultdict(list)
        self.known: set[str] = set()
        self.image_stems: set[str] = set()
        self.passed_over: dict[str, str] = {}  # images and labels that are no part of any set, and why
        self.bad_links: list[str] = []
        self._splits: dict[str, str | None] = {}
        self.add(files)

    def add(self, files: Iterable[str]) -> None:
        for file in files:
            if file not in self.known:
                self.known.add(file)
                self.files[kind := kind_of(file)].append(file)
                if kind == "image":
                    self.image_stems.add(stem(file))

    def add_tree(self, top: str) -> None:
        """Add what lies below `top`, except the outputs of detectors and images that are not photographs."""
        files, bad_links = walk(top)
        self.bad_links += bad_links
        runs = _run_folders(top, files)
        folders = {parent(file) for file in files}
        outputs = {one for one in folders if _YOLO_OUTPUT.search(fold(one[len(top) :]) + "/")}
        for file in files:
            if _is_ours(file, runs):
                self.passed_over[file] = "as frcnn wrote {it|them}"
            elif (folder := parent(file)) in outputs:
                self.passed_over[file] = "as {it is|they are} a detector's output"
            elif folder.endswith(_VOC_MASKS):
                self.passed_over[file] = "as {it is a mask|they are masks}"
        self.add(file for file in files if file not in self.passed_over)

    def split_of(self, file: str) -> str | None:
        """The split that the folders from the root down to `file` name, if any."""
        folder = parent(file)
        if folder not in self._splits:
            self._splits[folder] = next(filter(None, map(split_named, self.names_above(file))), None)
        return self._splits[folder]

    def names_above(self, file: str) -> list[str]:
        """The folders' names from `file` up to the root."""
        return parent(file).removeprefix(parent(self.root)).split(os.sep)[::-1]
