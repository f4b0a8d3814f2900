"""Showing names from users' files as plain text."""

import re
from collections.abc import Sequence

BACKGROUND = "(background)"  # in brackets, as a class may be named background too

# Control codes, line separators, overrides of the writing direction, and the surrogates of undecodable file names.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal or break a line, as Python's escapes."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    """As in "1 class" and "1,200 images"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


def error_text(error: Exception) -> str:
    """An error's message, with a system error put as ours are: the file, then the cause."""
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


def format_figure(fraction: float | None) -> str:
    """A metric in percent, as papers give it, or a dash where it is undefined."""
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align cells for a terminal: the first column to the left, the others to the right."""
    from wcwidth import wcswidth

    columns: list[list[str]] = []
    for column in zip(*rows, strict=True):
        cells = [printable(cell) for cell in column]
        width = max(map(wcswidth, cells))
        gaps = [" " * (width - wcswidth(cell)) for cell in cells]
        columns.append([gap + cell if columns else cell + gap for cell, gap in zip(cells, gaps, strict=True)])
    return "\n".join("  ".join(row) for row in zip(*columns, strict=True))
