"""Running a model over a split and scoring it. Each process takes a share, and each image counts once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import data, model, utils
from .console import progress
from .datasets import require_readable, resized_sizes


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
) -> list[tuple[int, model.Prediction]]:
    sizes = resized_sizes(net, dataset)
    order = np.lexsort(sizes[:count].T)[utils.rank() :: utils.world_size()].tolist()  # like shapes make full batches
    threshold = net.score_thresh if config.score_thresh is None else config.score_thresh
    length = model.window_length(net)

    def read(index: int) -> tuple[int, np.ndarray]:
        return index, dataset.read(index, data.decode_size(sizes[index]))

    found: list[tuple[int, model.Prediction]] = []
    images = progress(
        data.prefetch(read, order, config.num_workers, 2 * length), f"scoring {dataset.split}", len(order)
    )
    for window in data.windows(images, length):
        indices, pixels = zip(*window, strict=True)
        original_sizes = dataset.sizes[list(indices)].tolist()
        found += zip(indices, model.predict_images(net, pixels, threshold, original_sizes), strict=True)
    return found


def image_result(found: model.Prediction, truth: data.Annotation) -> utils.ImageResult:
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
