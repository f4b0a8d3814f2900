"""Running a model over a split and scoring it. Each process takes a share, and each image counts once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import data, model, utils
from .console import progress
from .datasets import require_readable, resized_sizes
from .models import make_room_for


@dataclass(frozen=True)
class Evaluation:
    dataset: data.Dataset
    results: list[utils.ImageResult]
    scores: dict[str, Any]

    def write_report(self, path: Path, title: str, history: list[dict[str, Any]]) -> None:
        utils.write_report(
            path,
            title=title,
            class_names=self.dataset.class_names,
            history=history,
            results=self.results,
            scores=self.scores,
            read_image=self.dataset.read,
        )


def evaluate(net: model.FasterRCNN, dataset: data.Dataset, config: utils.Config) -> Evaluation:
    count = min(len(dataset), config.test_num or len(dataset))
    make_room_for(dataset, net, config)
    try:
        found = dict(utils.gather(predict_share(net, dataset, count, config)))
    except data.ImageError:
        require_readable(dataset)  # names them all
        raise
    results = [image_result(found[index], dataset.annotation(index)) for index in range(count)]
    scores = utils.score_voc(results, dataset.class_names) | {"split": dataset.split}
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
        pixels = dataset.read(index, data.decode_size(sizes[index]))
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
