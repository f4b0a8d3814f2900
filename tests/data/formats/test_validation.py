from pathlib import Path

import numpy as np
import pytest
from dataset_files import (
    CAT,
    DOG,
    coco_document,
    noted,
    objects_in,
    voc_xml,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
    yolo_rows,
)

from data import DataError, ImageError, find_class, find_unreadable, open_dataset, open_splits
from data.names import class_key


@pytest.mark.parametrize(
    ("box", "expected", "note"),
    [
        ((0, 0, 40, 30), [[0, 0, 29, 39]], "clipped"),
        ((31, -5, 99, 11), [[0, 30, 10, 40]], "clipped"),
        ((21, 13, 5, 3), [[2, 4, 12, 20]], "swapped"),
        ((5, 3, 5, 13), [], "zero area"),
        ((50, 3, 60, 13), [], "outside"),
        (("NaN", 3, 21, 13), [], "NaN"),
        ((5, 3, "inf", 13), [], "infinite"),
    ],
)
def test_repairs_are_made_and_named_once(tmp_path, box, expected, note):
    splits = open_splits(
        write_voc(tmp_path, {"a": [("dog", *box)], "b": [CAT]}, {"train": "a", "trainval": "a", "test": "b"})
    )
    assert splits.train[0].bbox.tolist() == expected
    assert objects_in(splits.test, origin=1) == [CAT]
    assert len(splits.notes) == 1
    assert splits.notes[0].startswith("1 box ") and note in splits.notes[0]
    assert splits.notes[0].endswith(f": {Path('Annotations/a.xml')}")


def test_a_0_based_box_may_fill_the_image(tmp_path):
    write_coco(tmp_path / "train.json", tmp_path, coco_document({"a.jpg": [("dog", 0, 0, 40, 30)]}))
    splits = open_splits(tmp_path)
    assert (splits.train[0].bbox.tolist(), splits.findings) == ([[0, 0, 30, 40]], {})


def test_fractions_are_not_read_as_pixels(tmp_path):
    with pytest.raises(DataError, match=r"a\.xml: coordinates must be pixels"):
        open_splits(write_voc(tmp_path, {"a": [("dog", 0.1, 0.1, 0.5, 0.9)]}))


def test_no_objects(tmp_path):
    sample = open_dataset(write_voc(tmp_path, {"a": []}), "all", ["dog"])[0]
    assert (sample.bbox.shape, sample.bbox.dtype, sample.label.dtype) == ((0, 4), np.float32, np.int64)


def test_spellings_of_a_class(tmp_path):
    names = ["Dog", "dog", " dog ", "café", "cafe\u0301", "狗", "<b>", "=1+$A", "hot  dog"]
    splits = open_splits(write_voc(tmp_path, {"a": [(name, 1 + x, 3, 21, 13) for x, name in enumerate(names)]}))
    assert "spellings read as one class: 'Dog' = 'dog', 'café' = 'cafe\u0301'" in splits.notes
    dataset = splits.by_name["all"]
    assert dataset.class_names == ("<b>", "=1+$A", "café", "Dog", "hot  dog", "狗")
    assert dataset[0].label.tolist() == [3, 3, 3, 2, 2, 5, 0, 1, 4]
    assert class_key(" Hot  Dog\0\u200b") == "hot dog"


def test_given_classes_fix_names_and_order(tmp_path):
    write_voc(tmp_path, {"a": [CAT, DOG]})
    dataset = open_dataset(tmp_path, "all", ["DOG", "bird", "cat"])
    assert (dataset.class_names, dataset[0].label.tolist()) == (("DOG", "bird", "cat"), [2, 0])
    with pytest.raises(DataError, match=r"a\.xml: the class 'cat' is not one of: dog"):
        open_splits(tmp_path, ["dog"])
    with pytest.raises(DataError, match="distinct"):
        open_splits(tmp_path, ["dog", "cat", " dog"])


def test_names_that_a_list_tells_apart_stay_apart(tmp_path):
    pieces = [("K", *DOG[1:]), ("k", *CAT[1:])]
    voc = write_voc(tmp_path / "voc", {"a": pieces})
    write_coco(tmp_path / "coco/a.json", tmp_path / "coco", coco_document({"a.jpg": pieces}, {"K": 4, "k": 7}))
    write_yolo(tmp_path / "yolo", tmp_path / "yolo", {"a": yolo_rows(pieces, "Kk")})
    write(tmp_path / "yolo/classes.txt", "K\nk")
    assert objects_in(open_dataset(voc, "all", ["k", "K"]), origin=1) == pieces
    assert objects_in(open_dataset(tmp_path / "yolo", "all")) == pieces
    coco = open_dataset(tmp_path / "coco", "all", ["k", "K"])
    assert (objects_in(coco), coco.category_ids) == (pieces, [7, 4])
    assert "spellings read as one class: 'K' = 'k'" in open_splits(tmp_path / "yolo", ["K"]).notes
    assert [find_class(name, ["K", "k", "Dog"]) for name in ("k", " K", "DOG", "cat")] == [1, 0, 2, None]


def test_a_variant_of_two_classes_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"a\.xml: the class 'DOG' may be 'dog' or 'Dog'"):
        open_splits(write_voc(tmp_path, {"a": [("DOG", *DOG[1:])]}), ["dog", "Dog"])


def test_a_repeated_box_is_one_box(tmp_path):
    other_class = ("cat", *DOG[1:])
    document = coco_document({"a.jpg": [DOG, CAT, DOG, other_class, DOG, DOG], "b.jpg": [DOG]})
    document["annotations"][5]["iscrowd"] = 1
    write_coco(tmp_path / "a.json", tmp_path, document)
    splits = open_splits(tmp_path)
    assert [objects_in(splits.by_name["all"], index) for index in (0, 1)] == [[DOG, CAT, other_class, DOG], [DOG]]
    assert "2 repeated boxes dropped: a.json" in splits.notes


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("stated", "size"), [(None, (40, 30)), ((30, 40), (40, 30)), ((40, 30), (30, 40))])
def test_exif_rotation_follows_the_stated_size(tmp_path, suffix, stated, size):
    write_image(tmp_path / f"a.{suffix}", orientation=6)
    write(tmp_path / "a.xml", voc_xml(size=stated))
    dataset = open_dataset(tmp_path, "all")
    image = dataset[0].image
    assert image.shape[1:] == dataset.annotation(0).size == tuple(dataset.sizes[0]) == size
    # The black half is on the left as stored, and on top when upright.
    assert (image[0, [0, -1], [-1, 0]] > 127).tolist() == ([True, False] if size == (30, 40) else [False, True])


@pytest.mark.parametrize("stated", [(80, 60), (30, 40)])
def test_a_stated_size_that_disagrees_is_refused(tmp_path, stated):
    write_voc(tmp_path, {"a": voc_xml(size=stated), "background": voc_xml([], size=stated)})
    with pytest.raises(DataError, match=rf"^\S*a\.xml: states a size of {stated[0]}x{stated[1]}, but .* is 40x30"):
        open_splits(tmp_path)


def test_damaged_images_do_not_stop_the_opening(tmp_path):
    write_voc(tmp_path, {"cut": [DOG], "empty": voc_xml([("dog", 900, 900, 2000, 2000)], size=None), "fine": [DOG]})
    cut = tmp_path / "JPEGImages/cut.jpg"
    write(cut, cut.read_bytes()[:-20])
    write(tmp_path / "JPEGImages/empty.jpg", b"")
    splits = open_splits(tmp_path)
    dataset = splits.by_name["all"]
    assert noted(splits, "unreadable") == ["empty.jpg"] and dataset.sizes.min() > 0
    errors = find_unreadable(dataset)
    assert list(errors) == [0, 1] and "cut.jpg" in errors[0]
    with pytest.raises(ImageError, match=r"cut\.jpg"):
        dataset[0]
