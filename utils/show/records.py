"""Detections as files for other programs: JSON and CSV, written as they arrive."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

Image = dict[str, Any]  # path, height, width, and detections: a list of records
CSV_COLUMNS = ("path", "name", "label", "score", "x_min", "y_min", "x_max", "y_max")


@contextmanager
def json_writer(file: BinaryIO) -> Iterator[Callable[[Image], None]]:
    """A list with one line for each image."""
    separators = iter([b"\n"])

    def write(image: Image) -> None:
        file.write(next(separators, b",\n") + json.dumps(image).encode())

    file.write(b"[")
    yield write
    file.write(b"\n]\n")


@contextmanager
def csv_writer(file: BinaryIO) -> Iterator[Callable[[Image], None]]:
    """A row for each detection. The byte-order mark makes spreadsheets read it as UTF-8."""
    text = io.TextIOWrapper(file, "utf-8-sig", errors="backslashreplace", newline="")
    rows = csv.writer(text)

    def write(image: Image) -> None:
        for found in image["detections"]:
            cells = {"path": image["path"], **found}
            rows.writerow(as_text(cells[column]) for column in CSV_COLUMNS)

    try:
        rows.writerow(CSV_COLUMNS)
        yield write
    finally:
        text.detach()


def as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
