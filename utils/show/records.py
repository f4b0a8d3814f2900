"""Detections as files for other programs: JSON and CSV."""

import codecs
import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..files import atomic_write

Image = dict[str, Any]  # path, height, width, and detections: a list of records
CSV_COLUMNS = ("path", "name", "label", "score", "x_min", "y_min", "x_max", "y_max")
VIDEO_COLUMNS = ("frame", "time")  # only where some row has them


def write_detections_json(path: Path, images: Iterable[Image]) -> None:
    with atomic_write(path) as file:
        file.writelines(part.encode() for part in detections_json(images))


def detections_json(images: Iterable[Image]) -> Iterator[str]:
    """The text of a list with one line for each image, in parts."""
    yield "["
    for number, image in enumerate(images):
        yield (",\n" if number else "\n") + json.dumps(image)
    yield "\n]\n"


def write_detections_csv(path: Path, images: Sequence[Image]) -> None:
    """A row for each detection. The byte-order mark makes spreadsheets read it as UTF-8."""
    columns = CSV_COLUMNS + VIDEO_COLUMNS * any("frame" in image for image in images)
    with atomic_write(path) as file:
        rows = csv.writer(codecs.getwriter("utf-8-sig")(file, "backslashreplace"))
        rows.writerow(columns)
        for image in images:
            for found in image["detections"]:
                cells = image | found
                rows.writerow(as_text(cells.get(column)) for column in columns)


def as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
