"""`predict`: find objects in files and folders, and write them as pictures, JSON and CSV."""

import itertools
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from . import data, detector, utils
from .shared.console import progress, say
from .shared.datasets import listing
from .shared.models import device_of, load_model
from .shared.runs import find_checkpoint

DRAWN_SUFFIX = ".boxes.jpg"  # so that a drawing never takes the place of a photograph


def run(config: utils.Config) -> None:
    out = Path(config.out or "predictions")
    drawings = drawing_paths(config.inputs, out)
    writers = {".json": utils.json_writer, ".csv": utils.csv_writer}
    only_table = out.suffix.lower() in writers
    tables = [out] if only_table else [out / f"detections{suffix}" for suffix in writers]
    net = load_model(config, find_checkpoint(config)[0], device_of(config))
    errors: list[Exception] = []

    def draw(found: detector.Detections) -> detector.Detections:
        if found.path and not only_table:
            drawings[found.path].parent.mkdir(parents=True, exist_ok=True)
            found.draw().save(drawings[found.path], quality=90)
        return found

    with ExitStack() as stack:
        files = [(stack.enter_context(utils.atomic_write(path)), writers[path.suffix.lower()]) for path in tables]
        files += [(sys.stdout.buffer, utils.json_writer)] if config.json else []
        outputs = [stack.enter_context(writer(file)) for file, writer in files]
        results = detector.Detector(net, config.score_thresh, config.num_workers).stream(drawings, None, errors.append)
        count = 0
        for found in progress(data.prefetch(draw, results, config.num_workers, 8), "predicting", len(drawings)):
            count += len(found)
            image = {"path": str(found.path), "height": found.size[0], "width": found.size[1]}
            image["detections"] = found.to_records()
            for write in outputs:
                write(image)
    say(f"{count:,} detections in {len(drawings) - len(errors):,} images: {out}")
    if errors:
        raise data.DataError(listing(f"{len(errors)} images were unreadable", dict(enumerate(map(str, errors)))))


def drawing_paths(inputs: tuple[str, ...], out: Path) -> dict[Path, Path]:
    """Each image, and the file of its own that it is drawn to."""
    if not inputs:
        raise utils.UsageError("predict needs an image file or a folder")
    drawings: dict[Path, Path] = {}
    taken = set()
    for given in map(Path, inputs):
        if not given.exists():
            raise data.DataError(f"{given}: no such file or folder")
        root = given if given.is_dir() else given.parent
        images = (
            [p for p in data.list_images(given) if not p.name.endswith(DRAWN_SUFFIX)] if given.is_dir() else [given]
        )
        if not images:
            raise data.DataError(f"{given}: holds no images")
        for image in images:
            stem = str(Path(os.path.relpath(image, root)).with_suffix(""))
            names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
            name = next(name for name in names if name.casefold() not in taken)
            taken.add(name.casefold())
            drawings.setdefault(image, out / f"{name}{DRAWN_SUFFIX}")
    return drawings
