import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scored_images import image_result, random_results

from utils.scoring import matching
from utils.scoring.metrics import eval_detection_voc, format_scores, proposal_recall, score_voc

PUBLISHED = Path(__file__).parents[4] / "shared/data/voc07_detections.npz"
A, B, ELSEWHERE = (0, 0, 9, 9), (20, 20, 29, 29), (50, 50, 59, 59)


def area_ap(*results):
    return score_voc(results, ["thing"])["map_area"]


@pytest.mark.skipif(not PUBLISHED.exists(), reason="the published VOC2007 detections are absent")
def test_published_detections_get_their_published_scores():
    with np.load(PUBLISHED) as file:
        data = dict(file)
    columns = []
    for side, fields in (("det", ("bbox", "label", "score")), ("gt", ("bbox", "label", "difficult"))):
        by_image = matching.group_indices(data[f"{side}_image"], 4952)
        columns += [[data[f"{side}_{field}"][rows] for rows in by_image] for field in fields]
    scores = eval_detection_voc(*columns)
    np.testing.assert_allclose(scores["ap"], data["published_ap"], atol=1e-4)
    assert scores["map"] == pytest.approx(0.539744, abs=1e-5)
    assert eval_detection_voc(*columns, use_07_metric=False)["map"] == pytest.approx(0.544145, abs=1e-5)


def test_both_metrics_on_a_curve_worked_by_hand():
    result = image_result([(*B, 0, 0.7), (*A, 0, 0.9), (*ELSEWHERE, 0, 0.8)], [(*A, 0), (*B, 0)])
    scores = score_voc([result], ["thing"])
    assert scores["map"] == pytest.approx((6 + 5 * 2 / 3) / 11)
    assert scores["map_area"] == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize(("bottom", "expected"), [(4, 1), (3.9, 0)])
def test_an_iou_of_one_half_matches_counting_the_last_pixel(bottom, expected):
    assert area_ap(image_result([(0, 0, bottom, 9, 0, 1)], [(*A, 0)])) == expected


def test_a_second_match_is_false_even_beside_a_free_object():
    found = [(*A, 0, 0.9), (*A, 0, 0.8)]
    assert area_ap(image_result(found, [(*A, 0), (0, 0, 9, 11, 0)])) == 0.5


def test_matches_stay_inside_their_image():
    assert area_ap(image_result([(*A, 0, 1)]), image_result([], [(*A, 0)])) == 0


def test_matches_to_a_difficult_object_count_for_nothing():
    found = [(*A, 0, 0.9), (*A, 0, 0.8), (*B, 0, 0.7)]
    assert area_ap(image_result(found, [(*A, 0), (*B, 0)], difficult=[0])) == 1


@pytest.mark.parametrize(
    ("box", "crowd_label", "expected"), [(ELSEWHERE, 0, 1), (ELSEWHERE, 1, 0.5), ((50, 96, 59, 105), 0, 0.5)]
)
def test_a_crowd_excuses_detections_of_its_class_mostly_inside_it(box, crowd_label, expected):
    result = image_result([(*box, 0, 0.9), (*A, 0, 0.8)], [(0, 0, 99, 99, crowd_label), (*A, 0)], crowd=[0])
    scores = score_voc([result], ["a", "b"])
    assert scores["ap_area"] == {"a": expected, "b": None}
    assert scores["objects"] == {"a": 1, "b": 0}


@pytest.mark.parametrize("results", [[], [image_result()], [image_result([(*A, 0, 1)])]])
def test_without_ground_truth_there_is_no_map(results):
    scores = json.loads(json.dumps(score_voc(results, ["thing"]), allow_nan=False))
    assert (scores["map"], scores["ap"], scores["images"]) == (None, {"thing": None}, len(results))


def test_classes_without_objects_are_left_out_of_the_mean():
    boxes = torch.tensor([A, B, ELSEWHERE])
    scores = eval_detection_voc([boxes[:2]], [[0, 1]], [[1, 1]], [boxes], [[0, 2, 3]], [[False, False, True]])
    np.testing.assert_allclose(scores["ap"], [1, np.nan, 0, np.nan])
    assert scores["map"] == pytest.approx(0.5)


def test_arguments_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="2 images"):
        eval_detection_voc([[A], [A]], [[0], [0]], [[1], [1]], [[A]], [[0]])
    with pytest.raises(ValueError, match="as many labels"):
        eval_detection_voc([[A]], [[0, 0]], [[1]], [[A]], [[0]])


def test_the_batch_size_of_matching_changes_nothing(monkeypatch):
    results = random_results(10, 2)
    whole = score_voc(results, ["a", "b"])
    monkeypatch.setattr(matching, "PAIRS_AT_ONCE", 3)
    assert score_voc(results, ["a", "b"]) == whole


def test_proposal_recall_counts_only_ordinary_objects():
    result = image_result([], [(*A, 0), (*B, 1), (*A, 0), (*A, 0)], difficult=[2], crowd=[3])
    assert proposal_recall([np.array([A, ELSEWHERE])], [result]) == 0.5
    assert proposal_recall([np.empty((0, 4))], [result]) == 0
    assert proposal_recall([np.array([A])], [image_result()]) is None


def test_the_table_is_aligned_and_harmless():
    scores = score_voc([image_result([(*A, 0, 1)], [(*A, 0)])], ["白细胞", "\x1b[2J\n", "e\u0301"])
    assert format_scores(scores).splitlines() == [
        "class       objects  AP % (11-point)  AP % (area)",
        "白细胞            1            100.0        100.0",
        "\\x1b[2J\\n         0                -            -",
        "e\u0301                 0                -            -",
        "mean (mAP)        1            100.0        100.0",
    ]
    extended = format_scores({**scores, "coco": {"AP75": 0.125, "AR1": None}, "proposal_recall": 0.0})
    assert extended.split()[-11:] == [
        "COCO",
        "AP75",
        "%",
        "12.5",
        "COCO",
        "AR1",
        "%",
        "-",
        "proposal",
        "recall:",
        "0.0%",
    ]
