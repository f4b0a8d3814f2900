import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scored_images import image_result, random_results

from utils.scoring.coco_metrics import score_coco, write_coco_results
from utils.scoring.matching import ImageResult

BOX = (10, 20, 30, 60)


def test_figures_equal_those_of_pycocotools_on_the_result_file(tmp_path, capfd):
    results = [*random_results(30, 3), *random_results(1, 1, n_detection=130), image_result()]
    image_ids, category_ids = [7 * index for index in range(len(results))], [0, 5, 90, 91]
    ours = score_coco(results, ["a", "b", "c", "unused"])
    assert capfd.readouterr() == ("", "")

    objects = []
    for image_id, result in zip(image_ids, results, strict=True):
        for row, (top, left, bottom, right) in enumerate(result.gt_bbox.tolist()):
            ids = {"id": len(objects) + 1, "image_id": image_id, "category_id": category_ids[result.gt_label[row]]}
            shape = {"bbox": [left, top, right - left, bottom - top], "area": float(result.gt_area[row])}
            objects.append({**ids, **shape, "iscrowd": int(result.gt_crowd[row])})
    truth = COCO()
    truth.dataset = {
        "images": [{"id": image_id} for image_id in image_ids],
        "categories": [{"id": category_id} for category_id in category_ids],
        "annotations": objects,
    }
    truth.createIndex()
    write_coco_results(tmp_path / "results.json", results, image_ids, category_ids)
    theirs = COCOeval(truth, truth.loadRes(str(tmp_path / "results.json")), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    assert min(theirs.stats) > 0
    assert list(ours.values()) == pytest.approx(theirs.stats.tolist(), abs=1e-9)


def test_no_detections_score_zero_where_there_are_objects():
    scores = score_coco([image_result([], [(*BOX, 0)])], ["a"])
    assert (scores["AP"], scores["AP_small"], scores["AP_large"]) == (0, 0, None)


@pytest.mark.parametrize("results", [[], [image_result([(*BOX, 0, 1)], [(*BOX, 0)], difficult=[0])]])
def test_nothing_is_defined_without_ordinary_objects(results):
    assert set(score_coco(results, ["a"]).values()) == {None}


def test_result_files_leave_out_classes_without_an_id(tmp_path):
    write_coco_results(tmp_path / "out.json", [image_result([(*BOX, 0, 1), (*BOX, 1, 0.5)])], [42], [None, 0])
    expected = [{"image_id": 42, "category_id": 0, "bbox": [20, 10, 40, 20], "score": 0.5}]
    assert json.loads((tmp_path / "out.json").read_text()) == expected


def test_a_perfect_detector_of_150_objects_scores_1():
    bbox = np.array([[0, 20 * i, 10, 20 * i + 10] for i in range(150)], np.float32)
    label, no = np.zeros(150, int), np.zeros(150, bool)
    found = {"bbox": bbox, "label": label, "score": np.ones(150)}
    truth = {"gt_bbox": bbox, "gt_label": label, "gt_difficult": no, "gt_crowd": no, "gt_area": np.full(150, 100.0)}
    scores = score_coco([ImageResult(path="a.jpg", **found, **truth)], ["cell"])
    assert (scores["AP"], scores["AR100"]) == pytest.approx((1, 1))
