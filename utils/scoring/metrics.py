"""PASCAL VOC's average precision, the recall of proposals, and the table that shows them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ..show.text import format_figure, format_table
from .matching import (
    IOU_THRESH,
    Boxes,
    ImageResult,
    Matches,
    best_overlaps,
    group_indices,
    match_detections,
    match_results,
)

# Published figures use exactly these floats, of which 0.3, 0.6 and 0.7 are a little too large.
ELEVEN_RECALLS = np.arange(0, 1.1, 0.1)


class AveragePrecisions(TypedDict):
    ap: np.ndarray  # by label, with NaN for a class with no object to find
    map: float  # the mean of the others


class VocScores(TypedDict):
    """By class name, with None where no object defines a figure."""

    map: float | None  # the mean over 11 recalls
    ap: dict[str, float | None]
    map_area: float | None  # the area under the curve
    ap_area: dict[str, float | None]
    objects: dict[str, int]
    images: int


@dataclass(frozen=True)
class Curve:
    """One class's precision and recall after each of its detections, best score first."""

    precision: np.ndarray
    recall: np.ndarray

    def precision_at(self, recalls: np.ndarray) -> np.ndarray:
        """The best precision at each recall or beyond it; 0 where that recall is never reached."""
        envelope = np.maximum.accumulate(np.append(self.precision, 0)[::-1])[::-1]
        return envelope[np.searchsorted(self.recall, recalls)]

    def average_precision(self, use_07_metric: bool) -> float:
        if use_07_metric:
            return float(self.precision_at(ELEVEN_RECALLS).mean())
        return float(np.sum(self.precision_at(self.recall) * np.diff(self.recall, prepend=0)))


def class_curves(matches: Matches, n_class: int = 0) -> list[Curve | None]:
    """A curve for each label, of at least `n_class`; None for a class with no object to find."""
    counted = matches.hit | matches.false_alarm
    n_class = max(n_class, matches.found.label.max(initial=-1) + 1)
    objects = np.bincount(matches.objects.label, minlength=n_class)
    is_hit = matches.hit[counted]
    curves = []
    for members, total in zip(group_indices(matches.found.label[counted], len(objects)), objects, strict=True):
        hits = is_hit[members].cumsum()
        curves.append(Curve(hits / np.arange(1, len(hits) + 1), hits / total) if total else None)
    return curves


def average_precisions(curves: Iterable[Curve | None], use_07_metric: bool) -> tuple[list[float | None], float | None]:
    """Each class's AP, and the mean over the classes that have one."""
    aps = [curve.average_precision(use_07_metric) if curve else None for curve in curves]
    defined = [ap for ap in aps if ap is not None]
    return aps, sum(defined) / len(defined) if defined else None


def eval_detection_voc(
    pred_bboxes: Sequence[ArrayLike],
    pred_labels: Sequence[ArrayLike],
    pred_scores: Sequence[ArrayLike],
    gt_bboxes: Sequence[ArrayLike],
    gt_labels: Sequence[ArrayLike],
    gt_difficults: Sequence[ArrayLike] | None = None,
    iou_thresh: float = IOU_THRESH,
    use_07_metric: bool = True,
) -> AveragePrecisions:
    """Score detections as PASCAL VOC does. Each of the first six arguments holds one array per image.

    `use_07_metric` chooses VOC2007's mean over 11 recalls; otherwise AP is the area under the curve.
    """
    matches = match_detections(
        pred_bboxes, pred_labels, pred_scores, gt_bboxes, gt_labels, gt_difficults, iou_thresh=iou_thresh
    )
    # A class whose objects are all difficult keeps its place in the array.
    n_class = max((int(np.asarray(label).max(initial=0)) + 1 for label in gt_labels), default=0)
    aps, mean = average_precisions(class_curves(matches, n_class), use_07_metric)
    return {"ap": np.array(aps, float), "map": np.nan if mean is None else mean}


def score_voc(results: Sequence[ImageResult], class_names: Sequence[str]) -> VocScores:
    """Both VOC metrics, as plain values."""
    matches = match_results(results)
    curves = class_curves(matches, len(class_names))
    aps, mean = average_precisions(curves, use_07_metric=True)
    area_aps, area_mean = average_precisions(curves, use_07_metric=False)
    objects = np.bincount(matches.objects.label, minlength=len(class_names)).tolist()
    return VocScores(
        map=mean,
        ap=dict(zip(class_names, aps, strict=True)),
        map_area=area_mean,
        ap_area=dict(zip(class_names, area_aps, strict=True)),
        objects=dict(zip(class_names, objects, strict=True)),
        images=len(results),
    )


def proposal_recall(
    rois_per_image: Sequence[ArrayLike], results: Sequence[ImageResult], iou_thresh: float = IOU_THRESH
) -> float | None:
    """The share of objects, neither difficult nor crowds, that some proposal overlaps. Both are in original pixels."""
    wanted = [
        result.gt_bbox[~np.logical_or(result.gt_difficult, result.gt_crowd)]
        for result, _ in zip(results, rois_per_image, strict=True)
    ]
    _, iou = best_overlaps(Boxes.join(wanted), Boxes.join(rois_per_image))
    return float(np.mean(iou >= iou_thresh)) if len(iou) else None


def format_scores(scores: Mapping[str, Any]) -> str:
    """The terminal's table for `score_voc`'s result, with whichever of an evaluation's other entries it has."""
    objects = scores["objects"]
    rows = [[name, count, scores["ap"][name], scores["ap_area"][name]] for name, count in objects.items()]
    rows.append(["mean (mAP)", sum(objects.values()), scores["map"], scores["map_area"]])
    titles = ["class", "objects", "AP % (11-point)", "AP % (area)"]
    if at_threshold := "threshold" in scores:
        titles += ["precision %", "recall %", "F1 %"]
        for row, figures in zip(rows, [*scores["per_class"].values(), scores], strict=True):
            row += [figures["precision"], figures["recall"], figures["f1"]]
    cells = [(name, f"{count:,}", *map(format_figure, figures)) for name, count, *figures in rows]
    parts = [format_table([titles, *cells])]
    if at_threshold:
        parts.append(
            f"precision, recall and F1 keep scores above {scores['threshold']:g}; the last row pools the classes"
        )
    if coco := scores.get("coco"):
        ap, ar = ({name: value for name, value in coco.items() if name.startswith(kind)} for kind in ("AP", "AR"))
        halves = [(("COCO", *half), ("%", *map(format_figure, half.values()))) for half in (ap, ar)]
        parts.append(format_table([row for half in halves for row in half]))
    if scores.get("proposal_recall") is not None:
        parts.append(f"proposal recall: {format_figure(scores['proposal_recall'])}%")
    return "\n\n".join(parts)
