import pytest
from dataset_files import DOG, noted, stems, write, write_image, write_labelme, write_yolo

from data import DataError, list_images, open_splits


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("label_2/a.txt", "Car 0.00 0 -1.58 5 3 21 13 1.65 1.67 3.64 -0.65 1.71 46.7 -1.59"),
        ("labelTxt/a.txt", "5 3 21 3 21 13 5 13 plane 0"),
        ("annotations/a.txt", "5,3,16,10,1,4,0,0"),
        ("boxes.csv", "filename,class,xmin,ymin,xmax,ymax\na.jpg,dog,5,3,21,13"),
        ("createml.json", '[{"image": "a.jpg", "annotations": []}]'),
        ("a.xml", "<doc><outputs/></doc>"),
        ("a.xml", "<annotation><object><name>dog</name><polygon/></object></annotation>"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, content):
    write_image(tmp_path / "images/a.jpg")
    write(tmp_path / name, content)
    with pytest.raises(DataError, match=rf"{name.rpartition('/')[2]}.*export the labels as VOC XML, COCO JSON"):
        open_splits(tmp_path)


def test_our_own_outputs_never_join_a_set(tmp_path):
    write_yolo(tmp_path, tmp_path, {"a": [DOG], "b": None})
    ours = ["a.boxes.jpg", "contact_sheet.jpg", "predictions/b.boxes.jpg", "runs/train/plot.png"]
    for name in ours:
        write_image(tmp_path / name)
    for name in "runs/train/config.json", "runs/train/last.pt", "runs/train/b.txt":
        write(tmp_path / name, "")
    write(tmp_path / "predictions/detections.json", "[]")
    splits = open_splits(tmp_path)
    assert (stems(splits.named("all")), len(noted(splits, "images left out, as frcnn"))) == (["a", "b"], len(ours))
    assert list_images(tmp_path) == [tmp_path / "a.jpg", tmp_path / "b.jpg"]


def test_a_converted_set_comes_before_its_originals(tmp_path):
    write_labelme(tmp_path / "drawn", {"a": [DOG]})
    write_yolo(tmp_path / "yolo/images", tmp_path / "yolo/labels", {"a": [DOG]})
    splits = open_splits(tmp_path)
    assert splits.train.paths == [tmp_path / "yolo/images/a.jpg"]
    assert "read as YOLO, with the LabelMe annotations left out" in splits.notes
