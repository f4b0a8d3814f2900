"""Pairing detections with ground truth by PASCAL VOC's rules, for a whole data set at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torchvision.ops import box_iou

IOU_THRESH = 0.5
CROWD_COVER = 0.5  # a detection with more than this share of its area in a crowd is ignored
PAIRS_AT_ONCE = 1 << 16  # bounds the memory that crowded images take


@dataclass(frozen=True, kw_only=True)
class ImageResult:
    """One image's D detections and G annotations. Boxes are (y_min, x_min, y_max, x_max) in its original pixels."""

    path: str | Path
    bbox: np.ndarray  # (D, 4)
    label: np.ndarray  # (D,)
    score: np.ndarray  # (D,)
    gt_bbox: np.ndarray  # (G, 4)
    gt_label: np.ndarray  # (G,)
    gt_difficult: np.ndarray  # (G,) bool
    gt_crowd: np.ndarray  # (G,) bool
    gt_area: np.ndarray  # (G,) in square pixels; decides COCO's size classes


@dataclass(frozen=True)
class Boxes:
    """The boxes of many images, in flat arrays."""

    bbox: np.ndarray  # (N, 4)
    label: np.ndarray  # (N,)
    image: np.ndarray  # (N,) the index of each box's image

    @classmethod
    def join(cls, bboxes: Sequence[ArrayLike], labels: Sequence[ArrayLike] | None = None) -> Self:
        """Join one array per image. Without labels, all boxes are of class 0."""
        arrays = [np.asarray(bbox, np.float32).reshape(-1, 4) for bbox in bboxes]
        counts = [len(bbox) for bbox in arrays]
        return cls(
            bbox=np.concatenate([np.empty((0, 4), np.float32), *arrays]),
            label=np.zeros(sum(counts), np.int64) if labels is None else _join_values(labels, counts, np.int64),
            image=np.repeat(np.arange(len(counts)), counts),
        )

    def __getitem__(self, index: np.ndarray) -> Self:
        return type(self)(self.bbox[index], self.label[index], self.image[index])

    def __len__(self) -> int:
        return len(self.bbox)


def _join_values(arrays: Sequence[ArrayLike], counts: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Join per-image arrays that hold one value for each box."""
    flat = [np.asarray(array, dtype).reshape(-1) for array in arrays]
    if [len(array) for array in flat] != list(counts):
        raise ValueError("each image needs as many labels, scores and flags as it has boxes")
    return np.concatenate([np.empty(0, dtype), *flat])


def pixel_iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The IoU (N, K) of each box (N, 1, 4) with its own K others (N, K, 4), counting the last pixel as VOC does."""
    last_pixel = np.array([0, 0, 1, 1], np.float32)
    return box_iou(torch.from_numpy(boxes + last_pixel), torch.from_numpy(others + last_pixel))[:, 0].numpy()


def covered_share(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The share (N, K) of each box (N, 1, 4) that lies in each of its K regions (N, K, 4)."""
    inside = np.minimum(boxes[..., 2:], regions[..., 2:]) - np.maximum(boxes[..., :2], regions[..., :2]) + 1
    return inside.clip(min=0).prod(-1) / (boxes[..., 2:] - boxes[..., :2] + 1).prod(-1)


def best_overlaps(
    boxes: Boxes,
    others: Boxes,
    *,
    same_class: bool = True,
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray] = pixel_iou,
) -> tuple[np.ndarray, np.ndarray]:
    """For each box, the index in `others` of its best overlap in the same image, and that overlap; or -1 and 0."""
    keys, other_keys = ((side.image << 32) + side.label * same_class for side in (boxes, others))
    order = np.argsort(other_keys, kind="stable")
    other_keys, other_bbox = other_keys[order], others.bbox[order]
    starts = np.searchsorted(other_keys, keys, "left")
    counts = np.searchsorted(other_keys, keys, "right") - starts

    best, overlap = np.full(len(boxes), -1), np.zeros(len(boxes), np.float32)
    # Boxes with equally many candidates form a rectangular batch, whatever their images and classes.
    for count, members in enumerate(group_indices(counts)[1:], 1):
        step = max(1, PAIRS_AT_ONCE // count)
        for first in range(0, len(members), step):
            rows = members[first : first + step]
            overlaps = measure(boxes.bbox[rows, None], other_bbox.take(starts[rows, None] + np.arange(count), axis=0))
            best[rows], overlap[rows] = order[starts[rows] + overlaps.argmax(1)], overlaps.max(1)
    return best, overlap


def group_indices(values: np.ndarray, n_group: int = 0) -> list[np.ndarray]:
    """Item k lists, in order, where `values` equals k. There are at least `n_group` items."""
    ends = np.bincount(values, minlength=n_group).cumsum()
    return np.split(np.argsort(values, kind="stable"), ends)[:-1]


@dataclass(frozen=True)
class Matches:
    """The verdict on every detection. One that is neither a hit nor a false alarm counts for nothing."""

    found: Boxes  # the D detections, best score first
    score: np.ndarray  # (D,)
    hit: np.ndarray  # (D,) bool
    false_alarm: np.ndarray  # (D,) bool
    target: np.ndarray  # (D,) the index in `objects` of the one it overlaps enough, or -1
    objects: Boxes  # the objects to be found: neither difficult nor crowds


def match_detections(
    bboxes: Sequence[ArrayLike],
    labels: Sequence[ArrayLike],
    scores: Sequence[ArrayLike],
    gt_bboxes: Sequence[ArrayLike],
    gt_labels: Sequence[ArrayLike],
    gt_difficults: Sequence[ArrayLike] | None = None,
    gt_crowds: Sequence[ArrayLike] | None = None,
    iou_thresh: float = IOU_THRESH,
) -> Matches:
    """In score order, each detection takes the object of its class that it overlaps most. One array per image."""
    if len(bboxes) != len(gt_bboxes):
        raise ValueError(f"there are detections for {len(bboxes)} images, but ground truth for {len(gt_bboxes)}")
    found, truth = Boxes.join(bboxes, labels), Boxes.join(gt_bboxes, gt_labels)
    counts, gt_counts = (np.bincount(side.image, minlength=len(bboxes)).tolist() for side in (found, truth))
    score = _join_values(scores, counts, np.float64)
    difficult, crowd = (
        np.zeros(len(truth), bool) if flags is None else _join_values(flags, gt_counts, bool)
        for flags in (gt_difficults, gt_crowds)
    )
    objects = truth[~difficult & ~crowd]

    best, iou = best_overlaps(found, truth[~crowd])
    _, cover = best_overlaps(found, truth[crowd], measure=covered_share)
    order = np.argsort(-score, kind="stable")
    best, iou, cover = best[order], iou[order], cover[order]

    overlapping = (best >= 0) & (iou >= iou_thresh)
    is_object = ~difficult[~crowd]
    target = np.full(len(found), -1)
    target[overlapping] = np.where(is_object, is_object.cumsum() - 1, -1)[best[overlapping]]
    targets, first_claims = np.unique(target, return_index=True)
    hit = np.zeros(len(found), bool)
    hit[first_claims[targets >= 0]] = True
    ignored = (overlapping & (target < 0)) | (cover > CROWD_COVER)
    return Matches(found[order], score[order], hit, ~hit & ~ignored, target, objects)


def match_results(results: Sequence[ImageResult]) -> Matches:
    """`match_detections` on a list of results."""
    fields = ("bbox", "label", "score", "gt_bbox", "gt_label", "gt_difficult", "gt_crowd")
    bboxes, labels, scores, gt_bboxes, gt_labels, difficults, crowds = (
        [getattr(result, field) for result in results] for field in fields
    )
    return match_detections(bboxes, labels, scores, gt_bboxes, gt_labels, difficults, crowds)
