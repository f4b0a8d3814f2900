"""COCO's metrics and result files."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, cast

import numpy as np

from ..files import atomic_write
from .matching import ImageResult

USUAL_MAX_DETECTIONS = 100  # of one class in one image


class CocoScores(TypedDict):
    """COCO's twelve figures in the order of an evaluator's `stats`, None where no object defines one."""

    AP: float | None
    AP50: float | None
    AP75: float | None
    AP_small: float | None
    AP_medium: float | None
    AP_large: float | None
    AR1: float | None
    AR10: float | None
    AR100: float | None
    AR_small: float | None
    AR_medium: float | None
    AR_large: float | None


METRIC_NAMES = tuple(CocoScores.__annotations__)


def score_coco(results: Sequence[ImageResult], class_names: Sequence[str]) -> CocoScores:
    """Difficult objects are ignored, as crowds are. Where an image has over 100 of a class, every detection counts."""
    from faster_coco_eval import COCO, COCOeval_faster

    truth, found = coco_datasets(results, len(class_names))
    evaluator = COCOeval_faster(COCO(truth), COCO(found), "bbox")
    if any(np.bincount(result.gt_label).max(initial=0) > USUAL_MAX_DETECTIONS for result in results):
        evaluator.params.maxDets = [1, 10, max(USUAL_MAX_DETECTIONS, *(len(result.label) for result in results))]
    evaluator.run()
    figures = [figure if figure >= 0 else None for figure in evaluator.stats[: len(METRIC_NAMES)].tolist()]
    return cast(CocoScores, dict(zip(METRIC_NAMES, figures, strict=True)))


def coco_datasets(results: Sequence[ImageResult], n_class: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ground truth and the detections as an evaluator reads them, with indices and labels for ids."""
    images, labels = range(len(results)), range(n_class)
    objects, detections = list(_objects(results)), list(_detections(results, images, labels))
    for detection in detections:
        detection["area"] = detection["bbox"][2] * detection["bbox"][3]
    for number, annotation in enumerate(objects + detections, 1):  # to an evaluator, id 0 means unmatched
        annotation["id"] = number
    ids = {"images": [{"id": image} for image in images], "categories": [{"id": label} for label in labels]}
    return {**ids, "annotations": objects}, {**ids, "annotations": detections}


def write_coco_results(
    path: str | os.PathLike[str],
    results: Sequence[ImageResult],
    image_ids: Sequence[int | str],
    category_ids: Sequence[int | str | None],
) -> None:
    """Write a COCO result file. `category_ids` goes by label; detections of a class whose id is None are left out."""
    with atomic_write(path) as file:
        file.write(json.dumps(list(_detections(results, image_ids, category_ids))).encode())


def _detections(
    results: Sequence[ImageResult], image_ids: Sequence[int | str], category_ids: Sequence[int | str | None]
) -> Iterator[dict[str, Any]]:
    for image_id, result in zip(image_ids, results, strict=True):
        for xywh, label, score in zip(_xywh(result.bbox), result.label.tolist(), result.score.tolist(), strict=True):
            if category_ids[label] is not None:
                yield {"image_id": image_id, "category_id": category_ids[label], "bbox": xywh, "score": score}


def _objects(results: Sequence[ImageResult]) -> Iterator[dict[str, Any]]:
    for image_id, result in enumerate(results):
        ignored = np.logical_or(result.gt_crowd, result.gt_difficult)
        columns = _xywh(result.gt_bbox), result.gt_label.tolist(), result.gt_area.tolist(), ignored.tolist()
        for xywh, label, area, crowd in zip(*columns, strict=True):
            yield {"image_id": image_id, "category_id": label, "bbox": xywh, "area": area, "iscrowd": int(crowd)}


def _xywh(bbox: np.ndarray) -> list[list[float]]:
    return [[left, top, right - left, bottom - top] for top, left, bottom, right in bbox.tolist()]
