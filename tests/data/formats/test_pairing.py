import pytest
from dataset_files import (
    CAT,
    DOG,
    noted,
    objects_in,
    stems,
    voc_xml,
    write,
    write_image,
    write_voc,
    write_yolo,
    yolo_rows,
)

from data import DataError, open_dataset, open_splits


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("{}/pictures", "{}/boxes"),
        ("pictures/{}", "boxes/{}"),
        ("{}_images", "{}_labels"),
        ("{}", "{}/xml"),
        ("{}/photos", "{}"),
        ("{}", "annotations/{}"),
        ("JPEGImages/{}", "Annotations/{}"),
        ("data/raw/{}", "work/boxes/voc/{}"),
    ],
)
def test_splits_that_reuse_names(tmp_path, images, labels):
    for split, objects in ("train", [DOG]), ("val", [CAT]):
        write_voc(tmp_path, {"a": objects}, None, images.format(split), labels.format(split))
    splits = open_splits(tmp_path)
    assert (objects_in(splits.train, origin=1), objects_in(splits.val, origin=1)) == ([DOG], [CAT])
    assert splits.val.paths == [tmp_path / images.format("val") / "a.jpg"]


def test_batches_in_trees_of_different_shapes(tmp_path):
    for batch, objects in ("day", [DOG]), ("night", [CAT]):
        write_voc(tmp_path, {"a": objects}, None, f"raw/{batch}", f"work/{batch}/boxes")
    assert [objects_in(open_dataset(tmp_path, "all"), index, origin=1) for index in (0, 1)] == [[DOG], [CAT]]


@pytest.mark.parametrize("labels", ["Annotations", "annotations/xmls", "boxes"])
def test_one_folder_of_labels_for_several_of_images(tmp_path, labels):
    write_voc(tmp_path, {"a": [DOG]}, None, "images/cats", labels)
    write_voc(tmp_path, {"b": [DOG]}, None, "images/dogs", labels)
    assert stems(open_dataset(tmp_path, "all")) == ["a", "b"]


@pytest.mark.parametrize(("labels", "masks"), [("annotations/xmls", "annotations/trimaps"), ("boxes", "masks")])
def test_masks_are_not_taken_for_the_images(tmp_path, labels, masks):
    write_voc(tmp_path, {"a": [DOG]}, None, "images", labels)
    write_image(tmp_path / masks / "a.png")
    assert open_dataset(tmp_path, "all").paths == [tmp_path / "images/a.jpg"]


@pytest.mark.parametrize("config", ["data.yaml", "notes.yaml"])
@pytest.mark.parametrize(
    "output", ["runs/detect/predict/labels", "runs/detect/test", "runs/val/exp2/labels", "results/exp/labels"]
)
def test_a_detectors_output_is_not_the_truth(tmp_path, output, config):
    for split, objects in ("train", [DOG]), ("val", [CAT]), ("test", None):
        write_yolo(tmp_path / split / "images", tmp_path / split / "labels", {split[:2]: objects})
    write(tmp_path / output / "te.txt", yolo_rows())
    write_image(tmp_path / "runs/detect/predict/te.jpg")
    write(tmp_path / config, "names: [cat, dog]" if config == "data.yaml" else "")
    splits = open_splits(tmp_path)
    assert (list(splits.by_name), splits.test.split) == (["train", "val"], "val")


def test_labels_in_an_unusual_place_beside_usual_ones(tmp_path):
    write_yolo(tmp_path / "train/images", tmp_path / "train/labels", {"a": [DOG]})
    write_yolo(tmp_path / "test/images", tmp_path / "test/guesses", {"b": [DOG]})
    with pytest.raises(DataError, match=r"guesses: may hold the labels of .*images or a detector's output"):
        open_splits(tmp_path)
    (tmp_path / "test/guesses").rename(tmp_path / "test/yolo_labels")
    assert stems(open_splits(tmp_path).test) == ["b"]
    write(tmp_path / "data.yaml", "names: [cat, dog]")
    assert noted(open_splits(tmp_path), "'test' has no labels") == ["b.jpg"]


def test_a_second_folder_of_labels_does_not_fill_the_gaps_of_the_first(tmp_path):
    write_yolo(tmp_path / "images", tmp_path / "labels", {"a": [DOG], "b": None})
    for stem in "ab":
        write(tmp_path / f"labels_old/{stem}.txt", yolo_rows([CAT]))
    splits = open_splits(tmp_path)
    assert (objects_in(splits.named("all"), 1), noted(splits, "text files")) == ([], ["a.txt", "b.txt"])


def test_one_label_saved_beside_its_image_does_not_hide_the_others(tmp_path):
    write(write_voc(tmp_path, dict.fromkeys("abc", (DOG,)), None, "photos", "xml") / "photos/a.xml", voc_xml())
    assert stems(open_dataset(tmp_path, "all")) == ["a", "b", "c"]


def test_a_list_may_draw_on_the_folder_of_another_split(tmp_path):
    for split, letters in ("train", "ab"), ("val", "cd"):
        write_voc(tmp_path, dict.fromkeys(letters, (DOG,)), {"train": "ac", "val": "bd"}, split, split)
    assert stems(open_splits(tmp_path).train) == ["a", "c"]


def test_two_labels_for_an_image_must_agree(tmp_path):
    write(write_voc(tmp_path, {"a": [DOG]}) / "JPEGImages/a.xml", voc_xml([DOG]))
    assert objects_in(open_dataset(tmp_path, "all"), origin=1) == [DOG]
    write(tmp_path / "JPEGImages/a.xml", voc_xml([CAT]))
    with pytest.raises(DataError, match=r"a\.jpg: may belong with .*JPEGImages.a\.xml or with .*Annotations.a\.xml"):
        open_splits(tmp_path)


def test_two_folders_of_any_name_are_ambiguous(tmp_path):
    write(write_voc(tmp_path, {"a": [DOG]}, None, "photos", "ann_1st") / "second/a.xml", voc_xml([CAT]))
    with pytest.raises(DataError, match=r"may belong with .*ann_1st.* or with .*second"):
        open_splits(tmp_path)
