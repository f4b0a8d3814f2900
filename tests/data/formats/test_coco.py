import json

import numpy as np
import pytest
from dataset_files import CAT, DOG, coco_document, noted, objects_in, stems, write, write_coco, write_image

from data import DataError, open_dataset, open_splits


def open_one(root, document, classes=None):
    write_coco(root / "labels.json", root / "images", document)
    return open_dataset(root, "all", classes)


def test_labels_are_dense_and_ids_are_kept(tmp_path):
    document = coco_document({"a.jpg": [DOG, CAT], "b.jpg": []}, {"cat": 90, "unused": 7, "dog": 0})
    dataset = open_one(tmp_path, document)
    assert dataset.class_names == ("dog", "unused", "cat")
    assert objects_in(dataset) == [DOG, CAT]
    assert json.dumps([dataset.image_ids, dataset.category_ids]) == "[[0, 10], [0, 7, 90]]"
    assert open_one(tmp_path, document, ["Cat", "bird", "dog"]).category_ids == [90, None, 0]


def test_crowds_areas_and_missing_numbers(tmp_path):
    document = coco_document({"a.jpg": [DOG, CAT, DOG, DOG]})
    document["annotations"][0] |= {"iscrowd": 1, "area": 12.5, "segmentation": {"counts": "x", "size": [30, 40]}}
    document["annotations"][2]["bbox"][0] = float("nan")
    document["annotations"][3]["bbox"][0] = None
    found = open_one(tmp_path, document).annotation(0)
    assert (found.crowd.tolist(), found.area.tolist()) == ([True, False], [12.5, 20 * 18])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_numbers_as_text_and_paths_from_windows(tmp_path, encoding):
    document = coco_document({"a.jpg": [DOG]})
    file = write_coco(tmp_path / "result.json", tmp_path / "images", document)
    document["images"][0] |= {"file_name": r"C:\work\images\A.JPG", "width": "40"}
    document["annotations"][0] |= {"image_id": "0", "category_id": 2.0, "bbox": ["5", "3", "16", "10"], "iscrowd": "0"}
    write(file, json.dumps(document).encode(encoding))
    assert objects_in(open_dataset(tmp_path, "all")) == [DOG]


@pytest.mark.parametrize("project", ["pets", "dog"])
def test_roboflow_layout(tmp_path, project):
    for split, objects in ("train", [DOG]), ("valid", [CAT]):
        document = coco_document({"a.jpg": objects})
        for category in document["categories"]:
            category["supercategory"] = project
        document["categories"].insert(0, {"id": 0, "name": project, "supercategory": "none"})
        write_coco(tmp_path / split / "_annotations.coco.json", tmp_path / split, document)
    splits = open_splits(tmp_path)
    assert (splits.class_names, splits.train.category_ids) == (("cat", "dog"), [1, 2])
    assert (splits.val.paths, objects_in(splits.val)) == ([tmp_path / "valid/a.jpg"], [CAT])


def test_official_layout_matches_classes_by_name(tmp_path):
    folder = tmp_path / "annotations"
    write_coco(folder / "instances_train2017.json", tmp_path / "train2017", coco_document({"a.jpg": [DOG]}))
    val = write_coco(
        folder / "instances_val2017.json", tmp_path / "val2017", coco_document({"b.jpg": [DOG]}, {"dog": 1})
    )
    write(folder / "captions_val2017.json", '{"images": [], "annotations": []}')
    dataset = open_dataset(tmp_path, "val2017")
    assert (dataset[0].label.tolist(), dataset.category_ids) == ([1], [None, 1])
    assert stems(open_dataset(val, "val")) == ["b"]
    (tmp_path / "train2017/a.jpg").unlink()
    assert noted(open_splits(tmp_path), "none of their images") == ["instances_train2017.json"]


def test_cvat_layout_and_result_files(tmp_path):
    document = coco_document({"x/0.jpg": [DOG], "y/0.jpg": [CAT]})
    write_coco(tmp_path / "annotations/instances_default.json", tmp_path / "images/default", document)
    write(tmp_path / "coco_results.json", '[{"image_id": 0}]')
    assert [path.parent.name for path in open_dataset(tmp_path, "all").paths] == ["x", "y"]


@pytest.mark.parametrize("prefix", ["", "{}/"])
def test_a_namesake_does_not_stand_in_for_a_missing_image(tmp_path, prefix):
    for split in "train", "val":
        document = coco_document({prefix.format(split) + name: [DOG] for name in ("a.jpg", "b.jpg")})
        write_coco(tmp_path / f"{split}.json", tmp_path if prefix else tmp_path / split, document)
    (tmp_path / "val/a.jpg").unlink()
    with pytest.raises(DataError, match=r"val\.json: .*a\.jpg' was not found"):
        open_splits(tmp_path)


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("annotations", {"image_id": 5}, "image_id 5 is not defined"),
        ("annotations", {"category_id": 5}, "category_id 5 is not defined"),
        ("annotations", {"bbox": [1, 2]}, "bbox is"),
        ("images", {"id": 10}, "have the id 10"),
        ("images", {"file_name": "b.jpg"}, "two entries describe"),
        ("categories", {"name": None}, '"name" is missing'),
    ],
)
def test_errors_name_file_and_cause(tmp_path, key, change, cause):
    document = coco_document({"a.jpg": [DOG], "b.jpg": []})
    document[key][0] |= change
    with pytest.raises(DataError, match=rf"labels\.json: .*{cause}"):
        open_one(tmp_path, document)


@pytest.mark.parametrize("text", ["", '{"images": [{"id"'])
def test_a_damaged_split_is_not_passed_over(tmp_path, text):
    write_coco(tmp_path / "train.json", tmp_path, coco_document({"a.jpg": [DOG]}))
    write(tmp_path / "my_val_split.json", text)
    with pytest.raises(DataError, match=r"my_val_split\.json: malformed JSON"):
        open_splits(tmp_path)


@pytest.mark.parametrize(("name", "cause"), [("train", "as does"), ("labels", "annotated twice")])
def test_two_files_for_the_same_images_are_refused(tmp_path, name, cause):
    for file in f"{name}.json", f"{name}_old.json":
        write_coco(tmp_path / file, tmp_path, coco_document({"a.jpg": [DOG]}))
    with pytest.raises(DataError, match=cause):
        open_splits(tmp_path)


@pytest.mark.parametrize("change", [{"annotations": []}, {"annotations": None}])
def test_an_unlabelled_split_is_left_out_and_named(tmp_path, change):
    for split in "train", "val", "test":
        document = coco_document({f"{split}.jpg": [DOG]}) | (change if split == "test" else {})
        document = {key: value for key, value in document.items() if value is not None}
        write_coco(tmp_path / split / "labels.json", tmp_path / split / "data", document)
    splits = open_splits(tmp_path)
    assert (splits.test.split, noted(splits, "'test' has no objects")) == ("val", ["test.jpg"])


def test_a_lone_file_needs_annotations(tmp_path):
    with pytest.raises(DataError, match=r'labels\.json: has no "annotations"'):
        open_one(tmp_path, coco_document({"a.jpg": []}) | {"annotations": None})


def test_a_split_of_any_name_goes_by_its_folder(tmp_path):
    for split in "train", "eval":
        write_coco(tmp_path / split / "_annotations.coco.json", tmp_path / split, coco_document({"a.jpg": [DOG]}))
    splits = open_splits(tmp_path)
    assert (splits.named("eval").paths, noted(splits, "'eval'")) == ([tmp_path / "eval/a.jpg"], ["a.jpg"])


def test_each_subset_of_a_cvat_project_takes_its_own_folder(tmp_path):
    for subset in "Train", "Validation", "default", "Night":
        document = coco_document({"frame.jpg": [DOG], "x/frame.jpg": [CAT]})
        write_coco(tmp_path / f"annotations/instances_{subset}.json", tmp_path / "images" / subset, document)
    for subset in "Train", "Validation", "default", "Night":
        folder = tmp_path / "images" / subset
        assert open_dataset(tmp_path, subset).paths == [folder / "frame.jpg", folder / "x/frame.jpg"]
    (tmp_path / "images/default/x/frame.jpg").unlink()
    with pytest.raises(DataError, match=r"default\.json: .*'x/frame\.jpg' was not found"):
        open_splits(tmp_path)


def test_a_mask_does_not_stand_in_for_a_missing_image(tmp_path):
    write_coco(tmp_path / "a.json", tmp_path / "images", coco_document({"a.jpg": [DOG], "b.jpg": [DOG]}))
    for name in "a.png", "b.png":
        write_image(tmp_path / "masks" / name)
    (tmp_path / "images/b.jpg").unlink()
    with pytest.raises(DataError, match=r"'b\.jpg' was not found"):
        open_splits(tmp_path)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"attributes": {"rotation": 90.0}, "segmentation": []}, (8, 0, 18, 16)),
        ({"attributes": {"rotation": 90.0}, "segmentation": [[5, 3, 21, 3, 9, 13]]}, DOG[1:]),
        ({"bbox": [], "segmentation": [[5, 3, 9, 3, 9, 9], [20, 9, 21, 13, 15, 9]]}, DOG[1:]),
        ({"bbox": None, "segmentation": [5, 3, 21, 3, 9, 13]}, DOG[1:]),
        ({"bbox": [0, 0, 0, 0], "segmentation": {"size": [30, 40], "counts": [33, 4, 26, 9, 1128]}}, (1, 3, 3, 12)),
    ],
)
def test_turned_boxes_and_outlines_without_a_box(tmp_path, change, expected):
    document = coco_document({"a.jpg": [DOG]})
    document["annotations"][0] |= change
    assert objects_in(open_one(tmp_path, document)) == [("dog", *expected)]


def test_packed_masks_have_the_bounds_that_pycocotools_gives(tmp_path):
    tools = pytest.importorskip("pycocotools.mask")
    rng = np.random.default_rng(0)
    masks = tools.encode(np.asfortranarray(rng.random((30, 40, 20)) < np.geomspace(0.003, 0.9, 20), np.uint8))
    document = coco_document({f"{index}.jpg": [DOG] for index in range(20)})
    for entry, mask in zip(document["annotations"], masks, strict=True):
        entry |= {"bbox": [], "segmentation": mask | {"counts": mask["counts"].decode()}}
    dataset = open_one(tmp_path, document)
    for index, (x, y, width, height) in enumerate(tools.toBbox(masks)):
        assert objects_in(dataset, index) == [("dog", x, y, x + width, y + height)]
