import base64
import io
import json

import pytest
from dataset_files import CAT, DOG, labelme_document, noted, objects_in, stems, write, write_image, write_labelme
from PIL import Image

from data import DataError, ImageError, open_dataset, open_splits


def shape(kind, *points, **rest):
    return {"label": "dog", "points": points, "shape_type": kind, "group_id": None} | rest


def mask_with_a_margin():
    mask, file = Image.new("L", (19, 13)), io.BytesIO()
    mask.paste(1, (1, 2, 17, 12))
    mask.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([shape("rectangle", [21, 3], [5, 13])], [DOG]),
        ([shape("polygon", [5, 9], [9, 3], [21, 13])], [DOG]),
        ([shape(None, [5, 9], [9, 3], [21, 13])], [DOG]),
        ([shape("oriented_rectangle", [5, 5], [7, 3], [21, 11], [19, 13])], [DOG]),
        ([shape("circle", [10, 10], [13, 14])], [("dog", 5, 5, 15, 15)]),
        ([shape("mask", [4, 1], [22, 13], mask=mask_with_a_margin())], [DOG]),
        (
            [shape("polygon", [5, 3], [9, 3], [9, 9], group_id=0), shape("polygon", [15, 9], [21, 13], group_id=0)],
            [DOG],
        ),
        ([shape("polygon", [6, 4], [9, 9], group_id=1), shape("rectangle", [5, 3], [21, 13], group_id=1)], [DOG]),
        (
            [shape("rectangle", [5, 3], [21, 13], group_id=1), shape("rectangle", [1, 1], [2, 2], group_id=1)],
            [DOG, ("dog", 1, 1, 2, 2)],
        ),
    ],
)
def test_shapes(tmp_path, shapes, expected):
    splits = open_splits(write_labelme(tmp_path, {"a": shapes}))
    assert (splits.format, objects_in(splits.train), splits.findings) == ("LabelMe", expected, {})


def test_what_gives_no_box_is_counted(tmp_path):
    others = [shape("point", [1, 1], label="nose"), shape("line", [1, 1], [9, 9]), ("__ignore__", 1, 1, 9, 9)]
    write_labelme(tmp_path, {"a": [DOG, *others], "b": []})
    write_image(tmp_path / "c.jpg")
    splits = open_splits(tmp_path)
    assert (splits.class_names, stems(splits.named("all"))) == (("dog",), ["a", "b"])
    assert (noted(splits, "dropped"), noted(splits, "no annotation")) == (["a.json", "a.json"], ["c.jpg"])


@pytest.mark.parametrize("given", ["", "saved/here"])
def test_a_windows_path_leads_to_the_image(tmp_path, given):
    image = write_image(tmp_path / "photos/day 1/a.jpg")
    write_image(tmp_path / "saved/previews/a.jpg")
    write(tmp_path / "saved/here/a.json", json.dumps(labelme_document("..\\..\\photos\\day 1\\a.jpg")))
    assert open_dataset(tmp_path / given, "all").paths == [image]


def test_a_stale_path(tmp_path):
    write_image(tmp_path / "new.jpg")
    write(tmp_path / "new.json", json.dumps(labelme_document("old.jpg")))
    assert stems(open_dataset(tmp_path, "all")) == ["new"]
    write_image(tmp_path / "old.jpg")
    with pytest.raises(DataError, match=r"new\.json: may belong with .*new\.jpg, .* or with .*old\.jpg"):
        open_splits(tmp_path)


def test_an_image_that_is_only_in_its_annotation(tmp_path):
    write_labelme(tmp_path / "train", {"a": [CAT], "b": [CAT]})
    pixels = base64.b64encode((tmp_path / "train/a.jpg").read_bytes()).decode()
    file = write(tmp_path / "test/c.json", json.dumps(labelme_document("c.jpg") | {"imageData": pixels}))
    splits = open_splits(tmp_path)
    assert (splits.test[0].image.shape, objects_in(splits.test), stems(splits.train)) == ((3, 30, 40), [DOG], ["b"])
    assert splits.test.fingerprints() == splits.named("train").fingerprints()[:1]
    assert open_dataset(tmp_path / "test", "test").paths == [file]
    write(file, json.dumps(labelme_document("c.jpg") | {"imageData": "AAAA"}))
    with pytest.raises(ImageError, match=r"c\.json: unreadable"):
        open_dataset(tmp_path, "test")[0]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (shape("spline", [1, 1], [9, 9]), "'spline'"),
        (shape("rectangle", [1, 1, 9, 9]), "list of"),
        (shape("rectangle", [1, 1], [9, 9], label=""), "label"),
        (shape("mask", [1, 1], [9, 9], mask="x"), "not a PNG"),
    ],
)
def test_errors_name_file_and_cause(tmp_path, item, cause):
    with pytest.raises(DataError, match=rf"a\.json: shape 1: .*{cause}"):
        open_splits(write_labelme(tmp_path, {"a": [item]}))


def test_an_emptied_file_is_not_passed_over(tmp_path):
    write(write_labelme(tmp_path, {"train_1": [DOG], "train_2": [DOG]}) / "train_1.json", "")
    with pytest.raises(DataError, match=r"train_1\.json: malformed JSON"):
        open_splits(tmp_path)
    assert stems(open_splits(tmp_path, strict=False).train) == ["train_2"]
