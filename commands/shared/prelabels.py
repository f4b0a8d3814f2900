"""`predict --format`: a detector's boxes as a data set for people to correct."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .. import data, detector, utils
from .outputs import require_replaceable


def new_folder(out: str | None) -> Path:
    """Somewhere that holds nothing, since labels that a person has corrected cannot be told from ours."""
    folder = Path(out or next(name for name in utils.numbered("prelabels") if not os.path.lexists(name)))
    if os.path.lexists(folder) and not (folder.is_dir() and not os.listdir(folder)):
        raise utils.UsageError(f"{folder}: is not empty, and labels are never overwritten; choose another --out")
    require_replaceable([folder.absolute() / "labels"])
    return folder


def write_set(
    folder: Path, format: str, results: Sequence[detector.Detections], class_names: Sequence[str], workers: int
) -> None:
    paths = [found.path for found in results if found.path]
    # Split lists part their lines at spaces, and XML cannot hold every character that a file's name can.
    stems = utils.distinct([re.sub(r"[^\w.-]+", "_", path.stem).strip(".") or "image" for path in paths])
    with filling(folder) as partial:
        files = data.prefetch(lambda i: data.add_image(paths[i], partial, format, stems[i]), range(len(paths)), workers)
        images = [data.Labelled(file, one.size, one.xyxy, one.labels) for file, one in zip(files, results, strict=True)]
        data.write_labels(partial, format, images, class_names)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder inside `folder`, whose contents appear only if all goes well."""
    partial = folder / ".partial"
    partial.mkdir(parents=True)
    try:
        yield partial
        for part in list(partial.iterdir()):
            part.rename(folder / part.name)
    finally:
        shutil.rmtree(partial)
