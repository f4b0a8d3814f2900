import pytest

from utils import best_threshold, scores_at, scores_by_size
from utils.scoring.matching import match_detections

SMALL, LARGE, ELSEWHERE = [0, 0, 20, 20], [100, 100, 300, 300], [400, 400, 420, 420]


@pytest.fixture
def matches():
    return match_detections([[LARGE, ELSEWHERE, SMALL]], [[0, 0, 0]], [[0.9, 0.6, 0.3]], [[SMALL, LARGE]], [[0, 0]])


def test_scores_at_a_threshold(matches):
    scores = scores_at(matches, ["a", "b"], 0.5)
    assert (scores["precision"], scores["recall"], scores["f1"]) == (0.5, 0.5, 0.5)
    assert scores["per_class"]["b"] == {"precision": None, "recall": None, "f1": None}
    assert scores_at(matches, ["a"], best_threshold(matches))["f1"] == 0.8


def test_a_small_false_alarm_counts_against_small_objects_only(matches):
    assert [size["map_area"] for size in scores_by_size(matches).values()] == [0.5, None, 1]
