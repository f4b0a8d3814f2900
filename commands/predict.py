"""`predict`: find objects in images, folders and videos, and write them as pictures and tables, or as a data set."""

import json
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from . import data, detector, utils
from .shared import prelabels
from .shared.console import progress, say
from .shared.models import device_of, load_model
from .shared.outputs import default_folder, require_replaceable
from .shared.runs import announce, chosen_checkpoint

WRITERS = {".json": utils.write_detections_json, ".csv": utils.write_detections_csv}
MOST_PRINTED = 10  # images; of more, only the totals are
Results = list[detector.Detections]


def run(config: utils.Config) -> Results:
    stems = output_stems(config.inputs)
    out, tables = destination(config, stems)
    path, folder = chosen_checkpoint(config)
    find = detector.Detector(load_model(config, path, device_of(config)), config.score_thresh, config.num_workers)
    announce("predicting with", path, folder, find.net)

    with utils.Replacement() as replacement:
        drawings = {file: out / stem for file, stem in stems.items()} if len(tables) > 1 else {}
        job = Job(find, drawings, replacement)
        results = job.images([file for file in stems if not data.is_video(file)])
        for video in filter(data.is_video, stems):
            results += job.video(video)
        if job.unreadable and (not results or (not config.out and tables and tables[0].exists())):
            raise data.DataError(f"{job.failures()}\nnothing was written")
        for table in tables:
            with replacement.of(table) as partial:
                WRITERS[table.suffix.lower()](partial, list(records(results)))
    if config.format:
        prelabels.write_set(out, config.format, results, find.class_names, config.num_workers)

    sys.stdout.writelines(utils.detections_json(records(results)) if config.json else answer(results))
    say(*summary(results, find, out))
    if failures := job.failures():
        raise data.DataError(failures)
    return results


@dataclass
class Job:
    """Predicts and draws, and goes on past a file that fails."""

    find: detector.Detector
    drawings: dict[Path, Path]  # without their suffixes
    replacement: utils.Replacement
    unreadable: list[Exception] = field(default_factory=list)
    undrawn: list[Exception] = field(default_factory=list)

    def images(self, files: list[Path]) -> Results:
        found = self.find.stream(files, None, self.unreadable.append)
        with closing(data.prefetch(self.draw, found, self.find.workers, 8)) as drawn:
            return list(progress(drawn, "predicting", len(files))) if files else []

    def draw(self, found: detector.Detections) -> detector.Detections:
        if found.path in self.drawings:
            try:
                with self.replacement.of(Path(f"{self.drawings[found.path]}{data.DRAWN_SUFFIX}")) as partial:
                    found.draw().save(partial, "JPEG", quality=90)
            except (OSError, data.ImageError) as error:
                self.undrawn.append(error)
        return found

    def video(self, file: Path) -> Results:
        frames = progress(self.find.frames(file), utils.printable(file.name), None)
        try:
            if file not in self.drawings:
                return [replace(found, pixels=None) for _, found in frames]
            drawing = Path(f"{self.drawings[file]}{data.DRAWN_VIDEO_SUFFIX}")
            with self.replacement.of(drawing) as partial, data.writing_video(partial) as writer:

                def write(pair: tuple[data.Frame, detector.Detections]) -> detector.Detections:
                    writer.write(pair[1].draw(), pair[0])
                    return replace(pair[1], pixels=None)

                with closing(data.prefetch(write, frames, min(self.find.workers, 1), 4)) as written:
                    return list(written)
        except data.DataError as error:
            self.unreadable.append(error)
            return []

    def failures(self) -> str:
        kinds = (("read", "file", self.unreadable), ("save", "drawing", self.undrawn))
        return "\n".join(
            f"could not {verb} {utils.counted(len(errors), noun)}:\n  "
            + data.abridge([utils.error_text(error) for error in errors], "\n  ")
            for verb, noun, errors in kinds
            if errors
        )


def destination(config: utils.Config, files: Collection[Path]) -> tuple[Path, list[Path]]:
    """Where the results go, and the tables among them."""
    if config.format:
        if video := next(filter(data.is_video, files), None):
            raise utils.UsageError(f"--format labels images, and {video} is a video")
        return prelabels.new_folder(config.out), []
    out = Path(config.out or default_folder(Path("predictions"), lambda folder: holds_results_of(folder, files)))
    tables = [out] if out.suffix.lower() in WRITERS else [out / f"detections{suffix}" for suffix in WRITERS]
    require_replaceable(tables)
    return out, tables


def records(results: Results) -> Iterator[dict[str, Any]]:
    for found in results:
        height, width = found.size
        moment = {} if found.time is None else {"frame": found.frame, "time": round(found.time, 6)}
        yield {"path": str(found.path), **moment, "height": height, "width": width, "detections": found.to_records()}


def answer(results: Results) -> list[str]:
    """A few images' detections, or else how many there are of each class."""
    if len(results) <= MOST_PRINTED:
        return ["\n\n".join(map(repr, results)), "\n"]
    counts = Counter(name for found in results for name in found.names).most_common()
    rows = [(name, f"{count:,}") for name, count in counts]
    return [utils.format_table([("name", "detections"), *rows]), "\n"] if rows else []


def summary(results: Results, find: detector.Detector, out: Path) -> Iterator[str]:
    kinds = Counter("image" if found.frame is None else "frame" for found in results)
    seen = " and ".join(utils.counted(count, kind) for kind, count in kinds.items())
    yield f"{utils.counted(sum(map(len, results)), 'detection')} above {find.score_thresh:g} in {seen}: {out}"
    if full := sum(len(found) == find.net.max_detections for found in results):
        yield f"{utils.counted(full, 'image')} reached the cap of {find.net.max_detections}; see --max-detections"


def holds_results_of(folder: Path, files: Collection[Path]) -> bool:
    """Whether the folder's table is of just these files, none of which has changed since."""
    table = folder / "detections.json"
    if {Path(image["path"]) for image in json.loads(table.read_bytes())} != set(files):
        return False
    # A moved file keeps its mtime, but not its ctime.
    return max(max(stat.st_mtime, stat.st_ctime) for stat in map(os.stat, files)) <= table.stat().st_mtime


def output_stems(inputs: tuple[str, ...]) -> dict[Path, str]:
    """Each file, and the name of its own that it is drawn to."""
    if not inputs:
        raise utils.UsageError("predict needs an image, a video or a folder of images")
    stems: dict[Path, str] = {}
    for given in map(Path, inputs):
        if not given.exists():
            raise data.DataError(f"{given}: no such file or folder")
        root, files = (given, data.list_images(given)) if given.is_dir() else (given.parent, [given])
        if not files:
            raise data.DataError(f"{given}: holds no images")
        for file in files:
            stems.setdefault(file, str(Path(os.path.relpath(file, root)).with_suffix("")))
    return dict(zip(stems, utils.distinct(stems.values()), strict=True))
