"""Running a model over a split and scoring it. Each process takes a share, and each image counts once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import data, detector, model, utils
from .console import progress
from .datasets import require_readable, resized_sizes
from .models import make_room_for

NOT_IN_REPORTS = ("env", "runs_dir", "resume", "classes", "port", "plot_every", "num_workers", "tensorboard")
FILES = ("load_path", "pretrained", "caffe_pretrain_path")


@dataclass(frozen=True)
class Evaluation:
    dataset: data.Dataset
    results: list[utils.ImageResult]
    scores: dict[str, Any]

    def write_report(self, path: Path, title: str, history: list[dict[str, Any]], run: utils.Config | None) -> None:
        utils.write_report(
            path,
            title=title,
            class_names=self.dataset.class_names,
            history=history,
            results=self.results,
            scores=self.scores,
            read_image=self.dataset.read,
            settings=shown_settings(run) if run else None,
        )


def shown_settings(run: utils.Config) -> dict[str, Any]:
    """A report is passed around, so it names files without the folders that they lie in."""
    options = {name: value for name, value in run.options("train").items() if name not in NOT_IN_REPORTS}
    files = {name: Path(value).name for name, value in options.items() if name in FILES and isinstance(value, str)}
    return options | files | {"data": [Path(path).name for path in run.data]}


def evaluate(
    net: model.FasterRCNN, dataset: data.Dataset, config: utils.Config, fits_threshold: bool = False
) -> Evaluation:
    """With `fits_threshold`, the model keeps the threshold of the best F1 on these images."""
    count = min(len(dataset), config.test_num or len(dataset))
    make_room_for(dataset, net, config)
    try:
        found = dict(utils.gather(predict_share(net, dataset, count, config)))
    except data.ImageError:
        require_readable(dataset)  # names them all
        raise
    results = [image_result(found[index], dataset.annotation(index)) for index in range(count)]
    scores = utils.score_voc(results, dataset.class_names) | {"split": dataset.split}
    matches = utils.match_results(results)
    if fits_threshold:
        best = utils.best_threshold(matches)
        net.best_thresh = None if best is None else max(best, net.score_thresh)  # lower scores were not seen
    threshold = detector.Detector(net, config.score_thresh).score_thresh
    scores |= utils.scores_at(matches, dataset.class_names, threshold) | {"by_size": utils.scores_by_size(matches)}
    scores["proposal_recall"] = utils.proposal_recall([found[index].roi for index in range(count)], results)
    if config.coco or (config.coco is None and dataset.category_ids is not None):
        scores["coco"] = utils.score_coco(results, dataset.class_names)
    return Evaluation(dataset, results, scores)


def predict_share(
    net: model.FasterRCNN, dataset: data.Dataset, count: int, config: utils.Config
) -> list[tuple[int, model.engine.Prediction]]:
    sizes = resized_sizes(net, dataset)
    order = model.engine.batching_order(net, sizes[:count].tolist())[utils.rank() :: utils.world_size()]
    threshold = net.score_thresh if config.score_thresh is None else config.score_thresh
    window = model.engine.window_length(net)

    def read(index: int) -> model.engine.Photo:
        pixels = dataset.read(index, None if net.tile else data.decode_size(sizes[index]))
        return model.engine.Photo(pixels, tuple(dataset.sizes[index].tolist()), index)

    found = model.engine.predict_photos(
        net, data.prefetch(read, order, config.num_workers, 2 * window), threshold, window
    )
    return [(photo.source, one) for photo, one in progress(found, f"scoring {dataset.split}", len(order))]


def image_result(found: model.engine.Prediction, truth: data.Annotation) -> utils.ImageResult:
    return utils.ImageResult(
        path=truth.path,
        bbox=found.bbox,
        label=found.label,
        score=found.score,
        gt_bbox=truth.bbox,
        gt_label=truth.label,
        gt_difficult=truth.difficult,
        gt_crowd=truth.crowd,
        gt_area=truth.area,
    )
