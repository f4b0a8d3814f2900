"""Writing files so that a crash or a full disk leaves the old ones whole."""

import errno
import itertools
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

PARTIAL_SUFFIX = ".partial"


class Replacement:
    """New files that take their places together, when the `with` block ends well. Until then, each is hidden."""

    def __init__(self) -> None:
        self._written: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                for partial, path in self._written.items():
                    with naming(path):
                        os.replace(partial, path)
        finally:
            for partial in self._written:
                partial.unlink(missing_ok=True)

    @contextmanager
    def of(self, path: Path) -> Iterator[Path]:
        """Yield the name under which to write what will become `path`. Threads may do so at once."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # a name that cannot be taken fails now, before any file is replaced
            if stat.S_ISDIR(path.stat().st_mode):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
        partial = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
        try:
            with naming(path):
                yield partial
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        self._written[partial] = path


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only once it is complete and on disk."""
    with Replacement() as replacement, replacement.of(Path(path)) as partial, open(partial, "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_json(path: str | os.PathLike[str], content: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def numbered(name: str) -> Iterator[str]:
    """`name`, `name-2`, `name-3` and so on."""
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


def distinct(names: Iterable[str]) -> list[str]:
    """The names, numbered where a file system would take one for an earlier one."""
    taken: dict[str, str] = {}
    for name in names:
        free = next(option for option in numbered(name) if option.casefold() not in taken)
        taken[free.casefold()] = free
    return list(taken.values())


@contextmanager
def naming(path: Path) -> Iterator[Path]:
    """Make an error such as a full disk name the file that was being written."""
    try:
        yield path
    except OSError as error:
        if error.filename is None or str(error.filename).endswith(PARTIAL_SUFFIX):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise
