"""What was repaired, dropped or left out: in full, and as a few lines that a person reads."""

import os
import re
from collections.abc import Sequence

EXAMPLES = 3  # files or names in one note
_SINGULAR_OR_PLURAL = re.compile(r"\{([^{|}]*)\|([^{|}]*)\}")


def agree(phrase: str, count: int) -> str:
    """`{box|boxes} dropped` in the singular or the plural."""
    return _SINGULAR_OR_PLURAL.sub(r"\1" if count == 1 else r"\2", phrase)


def counted(count: int, phrase: str) -> str:
    return f"{count:,} {agree(phrase, count)}"


def some(items: Sequence[str]) -> str:
    return ", ".join(items[:EXAMPLES]) + (", ..." if len(items) > EXAMPLES else "")


class Findings:
    def __init__(self) -> None:
        self.roots: list[str] = []  # of the data sets
        self.remarks: list[str] = []  # about a set as a whole
        self._counts: dict[str, dict[str, int]] = {}

    def add(self, phrase: str, file: str, count: int = 1) -> None:
        """`phrase` follows a number, as `agree` takes it."""
        files = self._counts.setdefault(phrase, {})
        files[file] = files.get(file, 0) + count

    def in_full(self) -> dict[str, dict[str, int]]:
        """A count for each kind and file."""
        return {agree(phrase, 2): files for phrase, files in self._counts.items()}

    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(self.remarks))
        for phrase, files in self._counts.items():
            examples = [self.relative(file) for file in list(files)[: EXAMPLES + 1]]
            notes.append(f"{counted(sum(files.values()), phrase)}: {some(examples)}")
        return notes

    def relative(self, file: str) -> str:
        """The path within its data set, after that set's name if there are several."""
        root = next((root for root in self.roots if file.startswith(root + os.sep)), self.roots[0])
        try:
            return os.path.relpath(file, os.path.dirname(root) if len(self.roots) > 1 else root)
        except ValueError:  # on another drive
            return file
