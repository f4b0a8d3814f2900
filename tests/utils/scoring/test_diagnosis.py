import numpy as np
import pytest
from scored_images import image_result, random_results

from utils.scoring.diagnosis import THRESHOLDS, confusion_matrix, sweep_thresholds, worst_false_alarms, worst_misses
from utils.scoring.matching import match_results

A, BESIDE_A, LARGE = (0, 0, 9, 9), (0, 5, 9, 14), (20, 20, 80, 80)


def test_the_best_threshold_lies_between_the_hits_and_the_false_alarms():
    sweep = sweep_thresholds(match_results([image_result([(*A, 0, 0.75), (*LARGE, 0, 0.25)], [(*A, 0)])]))
    assert (THRESHOLDS[sweep.best], sweep.f1[sweep.best]) == (0.5, 1)
    assert (sweep.precision[0], sweep.recall[0], sweep.f1[0]) == pytest.approx((1 / 2, 1, 2 / 3))


def test_the_confusion_matrix_worked_by_hand():
    results = [
        image_result([(*A, 0, 0.9), (*A, 0, 0.8), (*A, 1, 0.95)], [(*A, 0)]),  # a hit and two false alarms
        image_result([(*A, 1, 0.9), (*A, 1, 0.8)], [(*A, 0)]),  # taken for class 1, twice
        image_result([(*A, 1, 0.2)], [(*A, 1)]),  # below the threshold
        image_result([(*A, 1, 0.9)], [(*A, 1)], difficult=[0]),
    ]
    assert confusion_matrix(match_results(results), 0.5, 2).tolist() == [[0, 1, 2], [0, 1, 1], [1, 0, 0]]


def test_the_confusion_matrix_agrees_with_the_sweep():
    matches = match_results(random_results(40, 4))
    counts, sweep = confusion_matrix(matches, THRESHOLDS[400], 4), sweep_thresholds(matches)
    assert counts[1:].sum(1).tolist() == np.bincount(matches.objects.label).tolist()
    assert counts.trace() / counts[1:].sum() == pytest.approx(sweep.recall[400])
    assert counts.trace() / counts[:, 1:].sum() == pytest.approx(sweep.precision[400])


def test_mistakes_are_ranked_and_explained():
    results = [
        image_result([(*A, 0, 0.2)], [(*A, 0)]),
        image_result([(*A, 1, 0.6)], [(*A, 0)]),
        image_result([(*BESIDE_A, 0, 0.7)], [(*A, 0)]),
        image_result([], [(*A, 0), (*LARGE, 0)]),
        image_result([(*A, 0, 0.95), (*A, 0, 0.9), (*A, 0, 0.85)], [(*A, 0)]),
        image_result([(*A, 0, 0.8)]),
    ]
    matches = match_results(results)
    misses = worst_misses(matches, 0.5, 10)
    assert [(miss.image, miss.reason) for miss in misses] == [
        (3, "nothing detected there"),
        (1, "wrong class"),
        (2, "poorly placed, IoU 0.33"),
        (0, "score too low"),
    ]
    assert misses[0].truth.bbox.tolist() == [list(LARGE)]
    assert [(alarm.image, alarm.reason) for alarm in worst_false_alarms(matches, 0.5, 3)] == [
        (4, "found twice"),
        (5, "no labelled object there"),
        (2, "poorly placed, IoU 0.33"),
    ]
