"""Where a command may write: never over a file that is not ours, and over other results only if --out names them."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from .. import utils

# How each kind of file that we write begins. Annotations share these suffixes, but begin otherwise.
BEGINNINGS = {
    ".json": rb'\[\s*\]|\[\n\{"path": |\{\n  "map": |\[\{"image_id": ',
    ".csv": rb"\xef\xbb\xbfpath,name,label,score,",
    ".html": rb"(?s)<!doctype html>.*\.mistakes img",
}


def default_folder(usual: Path, holds_same_inputs: Callable[[Path], bool]) -> Path:
    """`usual`, or else the first of `usual-2`, `usual-3` and so on, that is empty or holds these inputs' results."""

    def is_free(folder: Path) -> bool:
        try:
            return all(name.startswith(".") for name in os.listdir(folder)) or holds_same_inputs(folder)
        except (OSError, ValueError, LookupError, TypeError):  # whatever is there is not a result of ours
            return not os.path.lexists(folder)

    return next(filter(is_free, map(Path, utils.numbered(str(usual)))))


def require_replaceable(files: Iterable[Path], is_ours: Callable[[Path], bool] | None = None) -> None:
    """Refuse, before the work is done, files that cannot be written or that are the user's own."""
    for file in files:
        folder = next(folder for folder in file.parents if os.path.lexists(folder))
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise utils.UsageError(f"{folder}: is not a folder that can be written to; choose another --out")
        if file.exists() and not (file.is_file() and (is_ours or begins_as_ours)(file)):
            raise utils.UsageError(f"{file}: is not an earlier result, so it is not replaced; choose another --out")


def begins_as_ours(file: Path) -> bool:
    with open(file, "rb") as stream:
        start = stream.read(1 << 16)
    return not start or re.match(BEGINNINGS[file.suffix.lower()], start.lstrip()) is not None
