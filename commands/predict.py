"""`predict`: find objects in files and folders, and write them as pictures, JSON and CSV."""

import json
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from . import data, detector, utils
from .shared.console import progress, say
from .shared.models import device_of, load_model
from .shared.outputs import default_folder, require_replaceable
from .shared.runs import announce, chosen_checkpoint

WRITERS = {".json": utils.write_detections_json, ".csv": utils.write_detections_csv}


def run(config: utils.Config) -> None:
    names = drawing_names(config.inputs)
    out = Path(config.out or default_folder(Path("predictions"), lambda folder: holds_results_of(folder, names)))
    only_table = out.suffix.lower() in WRITERS
    tables = [out] if only_table else [out / f"detections{suffix}" for suffix in WRITERS]
    require_replaceable(tables)
    path, folder = chosen_checkpoint(config)
    find = detector.Detector(load_model(config, path, device_of(config)), config.score_thresh, config.num_workers)
    announce("predicting with", path, folder, find.net)
    unreadable: list[Exception] = []
    undrawn: list[Exception] = []

    def draw(found: detector.Detections) -> detector.Detections:
        if found.path and not only_table:
            try:
                with replacement.of(out / names[found.path]) as partial:
                    found.draw().save(partial, "JPEG", quality=90)
            except (OSError, data.ImageError) as error:
                undrawn.append(error)
        return found

    with utils.Replacement() as replacement:
        with closing(data.prefetch(draw, find.stream(names, None, unreadable.append), config.num_workers, 8)) as drawn:
            results = list(progress(drawn, "predicting", len(names)))
        if unreadable and (not results or (not config.out and tables[0].exists())):
            raise data.DataError(f"{failures(unreadable, [])}\nnothing was written")
        for table in tables:
            with replacement.of(table) as partial:
                WRITERS[table.suffix.lower()](partial, records(results))
    if config.json:
        sys.stdout.writelines(utils.detections_json(records(results)))
    say(f"{utils.counted(sum(map(len, results)), 'detection')} in {utils.counted(len(results), 'image')}: {out}")
    if full := sum(len(found) == find.net.max_detections for found in results):
        say(f"{utils.counted(full, 'image')} reached the cap of {find.net.max_detections}; see --max-detections")
    if unreadable or undrawn:
        raise data.DataError(failures(unreadable, undrawn))


def records(results: list[detector.Detections]) -> Iterator[dict[str, Any]]:
    for found in results:
        height, width = found.size
        yield {"path": str(found.path), "height": height, "width": width, "detections": found.to_records()}


def failures(unreadable: list[Exception], undrawn: list[Exception]) -> str:
    kinds = (("read", "image", unreadable), ("save", "drawing", undrawn))
    return "\n".join(
        f"could not {verb} {utils.counted(len(errors), noun)}:\n  "
        + data.abridge([utils.error_text(error) for error in errors], "\n  ")
        for verb, noun, errors in kinds
        if errors
    )


def holds_results_of(folder: Path, images: Collection[Path]) -> bool:
    """Whether the folder's table is of just these images, none of which has changed since."""
    table = folder / "detections.json"
    if {Path(image["path"]) for image in json.loads(table.read_bytes())} != set(images):
        return False
    # A moved file keeps its mtime, but not its ctime.
    return max(max(stat.st_mtime, stat.st_ctime) for stat in map(os.stat, images)) <= table.stat().st_mtime


def drawing_names(inputs: tuple[str, ...]) -> dict[Path, str]:
    """Each image, and the name of its own that it is drawn to."""
    if not inputs:
        raise utils.UsageError("predict needs an image file or a folder")
    drawings: dict[Path, str] = {}
    taken = set()
    for given in map(Path, inputs):
        if not given.exists():
            raise data.DataError(f"{given}: no such file or folder")
        root = given if given.is_dir() else given.parent
        images = data.list_images(given) if given.is_dir() else [given]
        if not images:
            raise data.DataError(f"{given}: holds no images")
        for image in images:
            stem = str(Path(os.path.relpath(image, root)).with_suffix(""))
            name = next(name for name in utils.numbered(stem) if name.casefold() not in taken)
            taken.add(name.casefold())
            drawings.setdefault(image, name + data.DRAWN_SUFFIX)
    return drawings
