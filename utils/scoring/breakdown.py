"""Scores that mAP leaves out: those at the threshold that a detector works with, and those by the objects' size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .matching import Boxes, Matches
from .metrics import average_precisions, class_curves

SIZE_NAMES, SIZE_LIMITS = ("small", "medium", "large"), (32**2, 96**2)  # COCO's, in the image's own pixels


def scores_at(matches: Matches, class_names: Sequence[str], threshold: float) -> dict[str, Any]:
    """Precision, recall and F1 of the detections above `threshold`: of all together, and for each class."""
    kept = matches.score > threshold
    labels = (
        matches.found.label[kept & matches.hit],
        matches.found.label[kept & matches.false_alarm],
        matches.objects.label,
    )
    counts = np.stack([np.bincount(each, minlength=len(class_names)) for each in labels], 1)
    per_class = {name: precision_recall(*row) for name, row in zip(class_names, counts.tolist(), strict=True)}
    return {"threshold": threshold, **precision_recall(*counts.sum(0).tolist()), "per_class": per_class}


def precision_recall(hits: int, false_alarms: int, objects: int) -> dict[str, float | None]:
    found = hits + false_alarms
    shares = {"precision": (hits, found), "recall": (hits, objects), "f1": (2 * hits, found + objects)}
    return {name: part / whole if whole else None for name, (part, whole) in shares.items()}


def scores_by_size(matches: Matches) -> dict[str, dict[str, Any]]:
    """A hit has its object's size, and a false alarm its own."""
    object_size, size = size_class(matches.objects), size_class(matches.found)
    size[matches.hit] = object_size[matches.target[matches.hit]]
    scores = {}
    for index, name in enumerate(SIZE_NAMES):
        objects, counted = matches.objects[object_size == index], size == index
        part = replace(matches, hit=matches.hit & counted, false_alarm=matches.false_alarm & counted, objects=objects)
        _, mean = average_precisions(class_curves(part), use_07_metric=False)
        scores[name] = {"objects": len(objects), "map_area": mean}
    return scores


def size_class(boxes: Boxes) -> np.ndarray:
    return np.digitize((boxes.bbox[:, 2:] - boxes.bbox[:, :2]).prod(1), SIZE_LIMITS)
