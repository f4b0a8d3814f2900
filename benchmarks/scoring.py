"""Time scoring, drawing and the report on small and large inputs: `python benchmarks/scoring.py`."""

import contextlib
import io
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from scored_images import random_results, training_history  # noqa: E402

from utils.scoring.coco_metrics import coco_datasets, score_coco  # noqa: E402
from utils.scoring.matching import ImageResult  # noqa: E402
from utils.scoring.metrics import score_voc  # noqa: E402
from utils.show.drawing import vis_bbox  # noqa: E402
from utils.show.report import write_report  # noqa: E402

REPEATS = 3
# Images, classes, and objects and detections per image.
SETS = [(100, 1, 6, 50), (5000, 20, 6, 50), (5000, 200, 6, 50), (50_000, 20, 6, 50), (50, 1, 1000, 1000)]
MOST_COCO_IMAGES = 5000
PICTURES = [(12, 12, 1), (375, 500, 10), (375, 500, 500), (6000, 8000, 10), (6000, 8000, 500)]


def score_with_pycocotools(results: Sequence[ImageResult], class_names: Sequence[str]) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        truth, found = COCO(), COCO()
        truth.dataset, found.dataset = coco_datasets(results, len(class_names))
        truth.createIndex()
        found.createIndex()
        evaluator = COCOeval(truth, found, "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()


def cases(folder: Path) -> Iterator[tuple[str, str, Callable[[], object]]]:
    image, history = np.random.default_rng(0).integers(256, size=(3, 500, 500), dtype=np.uint8), training_history(2000)
    for n_image, n_class, n_object, n_detection in SETS:
        results = random_results(n_image, n_class, n_object, n_detection)
        names = [f"class {label}" for label in range(n_class)]
        size = f"{n_image:,} images, {n_class} classes, {n_object} objects and {n_detection} detections each"
        yield "score_voc", size, partial(score_voc, results, names)
        if n_image <= MOST_COCO_IMAGES:
            yield "score_coco", size, partial(score_coco, results, names)
            yield "pycocotools", size, partial(score_with_pycocotools, results, names)
        page = {"title": "benchmark", "class_names": names, "history": history, "scores": score_voc(results, names)}
        report = partial(write_report, folder / "report.html", results=results, read_image=lambda _: image, **page)
        yield "write_report", size, report
    for height, width, n_box in PICTURES:
        (result,) = random_results(1, 20, n_box, n_box)
        bbox = result.bbox * np.tile([height, width], 2) / 500
        draw = partial(vis_bbox, np.full((3, height, width), 90, np.uint8), bbox, result.label, result.score)
        yield "vis_bbox", f"{width}x{height}, {n_box} boxes", draw


def main() -> None:
    """Time the functions named on the command line, or all of them."""
    with tempfile.TemporaryDirectory() as folder:
        for name, size, run in cases(Path(folder)):
            if name in (sys.argv[1:] or [name]):
                seconds = min(timeit.repeat(run, setup="import gc; gc.enable()", number=1, repeat=REPEATS))
                print(f"{name:13}{1000 * seconds:10,.1f} ms  {size}", flush=True)


if __name__ == "__main__":
    main()
