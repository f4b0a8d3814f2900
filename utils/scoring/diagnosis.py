"""Where a detector goes wrong: its best score threshold, the classes it confuses, and its worst mistakes."""

from dataclasses import dataclass

import numpy as np

from .matching import IOU_THRESH, Boxes, Matches, best_overlaps, pixel_iou

THRESHOLDS = np.arange(1000) / 1000
NEAR_IOU = 0.1  # with less overlap, two boxes are about different things


@dataclass(frozen=True)
class ThresholdSweep:
    """Over all classes together, the figures of the detections that score above each of `THRESHOLDS`."""

    precision: np.ndarray  # NaN where no detection is left
    recall: np.ndarray
    f1: np.ndarray

    @property
    def best(self) -> int:
        """The index of the best F1; of several equal ones, the middle, which leaves a margin on both sides."""
        ties = np.flatnonzero(self.f1 == self.f1.max())
        return int(ties[len(ties) // 2])


@dataclass(frozen=True)
class Mistake:
    """An object and a detection of one image, each a single row of `Boxes`. One is empty if nothing is near."""

    truth: Boxes
    found: Boxes
    score: np.ndarray  # of `found`
    reason: str

    @property
    def image(self) -> int:
        return int((self.truth or self.found).image[0])


def sweep_thresholds(matches: Matches) -> ThresholdSweep:
    kept = np.searchsorted(-matches.score, -THRESHOLDS)
    hits, false_alarms = (np.append(0, flags.cumsum())[kept] for flags in (matches.hit, matches.false_alarm))
    counted, objects = hits + false_alarms, max(1, len(matches.objects))
    return ThresholdSweep(hits / np.where(counted, counted, np.nan), hits / objects, 2 * hits / (counted + objects))


def best_threshold(matches: Matches) -> float | None:
    """The threshold of the best F1, or None if nothing was found at any."""
    sweep = sweep_thresholds(matches)
    return float(THRESHOLDS[sweep.best]) if sweep.f1.any() else None


def confusion_matrix(matches: Matches, threshold: float, n_class: int) -> np.ndarray:
    """Counts (L + 1, L + 1) above a score threshold: rows are true, columns predicted, and background comes first.

    Every object and every detection that counts is entered once. The diagonal holds the hits. A missed object and
    a false alarm of another class on top of it share one entry; the other mistakes go against background.
    """
    taken_for = np.where(_hit_scores(matches) > threshold, matches.objects.label + 1, 0)
    missed = np.flatnonzero(taken_for == 0)
    alarms = matches.found[matches.false_alarm & (matches.score > threshold)]
    nearest, iou = best_overlaps(alarms, matches.objects[missed], same_class=False)
    close = np.flatnonzero(iou >= IOU_THRESH)
    close = close[alarms.label[close] != matches.objects.label[missed[nearest[close]]]]
    mistaken, first_claims = np.unique(missed[nearest[close]], return_index=True)
    taken_for[mistaken] = alarms.label[close[first_claims]] + 1

    counts = np.zeros((n_class + 1, n_class + 1), int)
    np.add.at(counts, (matches.objects.label + 1, taken_for), 1)
    np.add.at(counts[0], np.delete(alarms.label, close[first_claims]) + 1, 1)
    return counts


def worst_misses(matches: Matches, threshold: float, count: int) -> list[Mistake]:
    """Objects not found above the threshold, one per image: first those not found at any score, largest first."""
    objects, hit_scores = matches.objects, _hit_scores(matches)
    order = np.lexsort((-(objects.bbox[:, 2:] - objects.bbox[:, :2]).prod(1), hit_scores))
    mistakes = []
    for row in _one_per_image(objects, order[hit_scores[order] <= threshold], count):
        truth = objects[row]
        own_hit = np.flatnonzero(matches.hit & (matches.target == row))
        nearest = own_hit if len(own_hit) else _nearest(truth, matches.found)
        found = matches.found[nearest]
        reason = _reason(truth, found, "score too low" if len(own_hit) else "its box went to a neighbour")
        mistakes.append(Mistake(truth, found, matches.score[nearest], reason))
    return mistakes


def worst_false_alarms(matches: Matches, threshold: float, count: int) -> list[Mistake]:
    """The false alarms with the highest scores above the threshold, one per image."""
    mistakes = []
    for row in _one_per_image(matches.found, np.flatnonzero(matches.false_alarm & (matches.score > threshold)), count):
        found = matches.found[row]
        truth = matches.objects[_nearest(found, matches.objects)]
        mistakes.append(Mistake(truth, found, matches.score[row], _reason(truth, found, "found twice")))
    return mistakes


def _nearest(box: Boxes, others: Boxes) -> np.ndarray:
    """The row of `others` that best overlaps one box, as an array that is empty if none is near."""
    rows = np.flatnonzero(others.image == box.image)
    best, iou = best_overlaps(box, others[rows], same_class=False)
    return rows[best[iou >= NEAR_IOU]]


def _reason(truth: Boxes, found: Boxes, if_they_match: str) -> str:
    if not truth or not found:
        return "nothing detected there" if truth else "no labelled object there"
    iou, same_class = pixel_iou(truth.bbox[None], found.bbox[None]).item(), truth.label[0] == found.label[0]
    if iou >= IOU_THRESH:
        return if_they_match if same_class else "wrong class"
    rounded_down = np.floor(100 * iou) / 100  # 0.499 must not read as a match
    return f"{'poorly placed' if same_class else 'wrong class and place'}, IoU {rounded_down:.2f}"


def _hit_scores(matches: Matches) -> np.ndarray:
    """For each object, the score of the detection that found it, or minus infinity."""
    scores = np.full(len(matches.objects), -np.inf)
    scores[matches.target[matches.hit]] = matches.score[matches.hit]
    return scores


def _one_per_image(boxes: Boxes, ranked: np.ndarray, count: int) -> np.ndarray:
    """The first `count` of the ranked rows that come from different images, as (count, 1)."""
    _, firsts = np.unique(boxes.image[ranked], return_index=True)
    return ranked[np.sort(firsts)[:count], None]
