"""Knows images by their bytes: a fingerprint for each, and which of them are twins."""

import hashlib
import io
import os
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from .embedded import image_source
from .errors import ImageError

_BLOCK = 4096  # a whole row of most uncompressed images, and not just a blank margin


def fingerprint(path: str) -> str | None:
    """The first 16 hexadecimal digits of the image's SHA-256, or None if it cannot be read."""
    try:
        with _open(path) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    except (OSError, ImageError):
        return None


def content_numbers(paths: Sequence[str]) -> np.ndarray:
    """A number for each image, equal where the bytes are.

    Images are told apart as cheaply as they can be: by length, then by one block, then by many. Only those that
    are still alike are read whole.
    """
    numbers = np.arange(len(paths))
    first_link: dict[Hashable, int] = {}
    lengths: dict[int, int] = {}
    for index, path in enumerate(paths):
        length, inode = _length_and_inode(path)
        if inode and (first := first_link.setdefault(inode, index)) != index:
            numbers[index] = first
        elif length:
            lengths[index] = length

    tests: list[Callable[[int], Hashable]] = [
        lambda index: _sample(paths[index], lengths[index], blocks=1),
        lambda index: _sample(paths[index], lengths[index], blocks=32),
        lambda index: fingerprint(paths[index]),
    ]
    alike = _repeated(lengths)
    for test in tests:
        alike = _repeated({index: (key, found) for index, key in alike.items() if (found := test(index)) is not None})

    first_twin: dict[Hashable, int] = {}
    twins = np.arange(len(paths))
    for index, key in alike.items():
        twins[index] = first_twin.setdefault(key, index)
    return twins[numbers]


def _repeated(keys: Mapping[int, Hashable]) -> dict[int, Hashable]:
    counts = Counter(keys.values())
    return {index: key for index, key in keys.items() if counts[key] > 1}


def _open(path: str) -> io.FileIO | io.BytesIO:
    source = image_source(path)
    return io.FileIO(source) if isinstance(source, str) else source


def _length_and_inode(path: str) -> tuple[int, Hashable]:
    """0 for an image that cannot be read, which is reported elsewhere, and None where there is no inode."""
    try:
        if not isinstance(source := image_source(path), str):
            return len(source.getvalue()), None
        status = os.stat(source)
    except (OSError, ImageError):
        return 0, None
    return status.st_size, (status.st_dev, status.st_ino, status.st_size) if status.st_ino else None


def _sample(path: str, length: int, blocks: int) -> int | None:
    """A checksum of evenly spaced blocks."""
    checksum = 0
    try:
        with _open(path) as stream:
            for block in range(1, blocks + 1):
                stream.seek(max(length - _BLOCK, 0) * block // (blocks + 1))
                checksum = zlib.crc32(stream.read(_BLOCK), checksum)
    except (OSError, ImageError):
        return None
    return checksum
