import json
import pickle
import shutil

import pytest
from dataset_files import CAT, DOG, coco_document, noted, stems, write, write_coco, write_image, write_voc, write_yolo

from data import DataError, inspect_splits, open_dataset, open_splits


def lettered(root, objects=(DOG,), **splits):
    """A VOC set whose splits are strings of one-letter stems."""
    return write_voc(root, dict.fromkeys("".join(splits.values()), objects), splits)


def letters(splits):
    return tuple(None if part is None else "".join(stems(part)) for part in (splits.train, splits.test, splits.val))


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"trainval": "ab", "train": "a", "val": "b", "test": "c"}, ("ab", "c", None)),
        ({"trainval": "ab", "train": "a", "val": "b"}, ("a", "b", "b")),
        ({"trainval": "ab", "val": "b"}, ("a", "b", "b")),
        ({"train": "a", "valid": "b", "test": "c"}, ("a", "c", "b")),
        ({"train": "a", "test": "c"}, ("a", "c", None)),
        ({"val": "b", "test": "c"}, ("b", "c", None)),
        ({"train": "abc", "val": "b", "test": "c"}, ("a", "c", "b")),
        ({"train": "ab", "val": "ab", "test": "c"}, ("ab", "c", None)),
    ],
)
def test_what_is_trained_on_and_scored(tmp_path, lists, expected):
    assert letters(open_splits(lettered(tmp_path, **lists))) == expected


def test_scored_images_leave_training_and_are_named(tmp_path):
    splits = open_splits(lettered(tmp_path, train="ab", test="b", extra="c"))
    assert (noted(splits, "left out of training"), stems(splits.by_name["train"])) == (["b.jpg"], ["a", "b"])
    assert noted(splits, "'extra', neither trained on nor scored") == ["c.jpg"]


@pytest.mark.parametrize(
    ("stated", "names"),
    [
        ([], ("train", "test")),
        (["test"], ("train", "holdout")),
        (["train"], ("remainder", "test")),
        (["train", "val"], ("remainder", "test")),
    ],
)
def test_a_fixed_share_is_held_out(tmp_path, stated, names):
    write_voc(tmp_path, dict.fromkeys("abcdefghij", (DOG,)), dict.fromkeys(stated, "abcdefghij"))
    splits = open_splits(tmp_path)
    assert (splits.train.split, splits.test.split) == names
    assert letters(splits) == ("abcefghi", "dj", None)
    assert "2 of its 10 images are held out" in splits.notes[0]
    assert all(len(open_dataset(tmp_path, name)) == 10 for name in stated)


def test_an_empty_split_list_is_named(tmp_path):
    splits = open_splits(lettered(tmp_path, train="a", val="b", test=""))
    assert (splits.test.split, noted(splits, "empty")) == ("val", ["test.txt"])


def test_a_single_image_is_trained_on(tmp_path):
    assert letters(open_splits(write_voc(tmp_path, {"a": [DOG]}))) == ("a", "", None)


def test_joining_as_for_voc07_and_12(tmp_path):
    old = lettered(tmp_path / "VOC2007", trainval="ab", train="a", val="b", test="c")
    new = lettered(tmp_path / "VOC2012", [CAT], trainval="de", train="d", val="e")
    splits = open_splits([old, new])
    assert letters(splits) == ("abde", "c", None)
    assert [sample.label.tolist() for sample in splits.train] == [[1], [1], [0], [0]]
    with pytest.raises(DataError, match=r"several data sets .*VOC2007.*VOC2012"):
        open_splits(tmp_path)
    with pytest.raises(DataError, match="annotated twice"):
        open_splits([old, old])


def test_joining_formats(tmp_path):
    voc = write_voc(tmp_path / "voc", {"a": [("Dog", *DOG[1:])]})
    write_coco(tmp_path / "coco/test.json", tmp_path / "coco", coco_document({"b.jpg": [DOG]}))
    splits = open_splits([voc, tmp_path / "coco"])
    assert (splits.format, letters(splits)) == ("VOC+COCO", ("a", "b", None))
    assert splits.train[0].label == splits.test[0].label
    assert splits.test.image_ids is splits.test.category_ids is None


def test_a_yaml_file_chooses_between_two_formats(tmp_path):
    write_voc(tmp_path, {"a": [DOG]}, None, "images")
    write_yolo(tmp_path / "images", tmp_path / "labels", {"a": [DOG]})
    assert any("YOLO annotations left out" in note for note in open_splits(tmp_path).notes)
    write(tmp_path / "data.yaml", "names: [cat, dog]")
    assert open_splits(tmp_path).format == "YOLO"


def test_errors_say_what_is_missing(tmp_path):
    with pytest.raises(DataError, match="absent: No such file"):
        open_splits(tmp_path / "absent")
    with pytest.raises(DataError, match="no images"):
        open_splits(tmp_path)
    image = write_image(tmp_path / "JPEGImages/a.jpg")
    with pytest.raises(DataError, match="no annotations"):
        open_splits(tmp_path)
    with pytest.raises(DataError, match="expected a folder"):
        open_splits(image)
    with pytest.raises(DataError, match="no split named 'val'; found train, test"):
        open_dataset(lettered(tmp_path, train="a", test="b"), "val")


def test_a_split_by_any_of_its_names(tmp_path):
    splits = open_splits(lettered(tmp_path, train="a", valid="b", Night="c"))
    assert [stems(splits.named(name)) for name in ("Train", "validation", "NIGHT")] == [["a"], ["b"], ["c"]]


def test_a_subset(tmp_path):
    dataset = open_dataset(lettered(tmp_path, train="abc"), "train")
    chosen = [stems(dataset.subset(indices)) for indices in ([2, 0], [True, False, True], range(1), [])]
    assert chosen == [["c", "a"], ["a", "c"], ["a"], []]
    assert (dataset.subset([1]).split, dataset.subset([1]).sizes.tolist()) == ("train", [[30, 40]])


def test_a_split_without_objects_is_not_scored(tmp_path):
    splits = open_splits(
        write_voc(tmp_path, {"a": [DOG], "b": [DOG], "c": []}, {"train": "a", "val": "b", "test": "c"})
    )
    assert (splits.test.split, noted(splits, "'test' has no objects")) == ("val", ["c.jpg"])


def test_a_lenient_opening_names_the_problems_and_keeps_the_rest(tmp_path):
    lettered(tmp_path, train="abcde", test="f")
    (tmp_path / "JPEGImages/a.jpg").unlink()
    write(tmp_path / "Annotations/b.xml", "<annotation>")
    write_image(tmp_path / "JPEGImages/c.jpg", (9, 9))
    (tmp_path / "Annotations/d.xml").unlink()
    (tmp_path / "Annotations/d.xml").symlink_to("d.xml")
    with pytest.raises(DataError, match="4 problems"):
        open_splits(tmp_path)
    splits = open_splits(tmp_path, strict=False)
    assert letters(splits) == ("e", "f", None)
    assert sorted(problem.partition(".xml: ")[0][-1] for problem in inspect_splits(splits)["problems"]) == list("abcd")
    assert noted(splits, "they have a problem") == ["b.jpg", "c.jpg", "d.jpg"]


def test_links_that_lead_nowhere_or_back_are_named(tmp_path):
    root = lettered(tmp_path / "set", train="a", test="b")
    lettered(tmp_path / "other", train="c")
    for name, target in ("itself", "itself"), ("here", "."), ("above", ".."), ("x.json", "gone"):
        (root / name).symlink_to(target)
    splits = open_splits(root)
    assert (letters(splits), noted(splits, "links")) == (("a", "b", None), ["above", "here", "itself", "x.json"])


def test_a_dataset_pickles_and_its_samples_are_copies(tmp_path):
    dataset = pickle.loads(pickle.dumps(open_dataset(lettered(tmp_path, train="ab"), "train")))
    dataset[-1].bbox[:] = 0
    assert (dataset[1].bbox.tolist(), dataset[1].path.name) == ([[2, 4, 12, 20]], "b.jpg")


def test_inspection_counts_and_finds_leaks(tmp_path):
    lettered(tmp_path, [DOG, ("dog", *CAT[1:])], trainval="abc", train="ab", val="c", test="bde")
    images = tmp_path / "JPEGImages"
    shutil.copy(images / "a.jpg", images / "d.jpg")
    report = json.loads(json.dumps(inspect_splits(open_splits(tmp_path))))
    assert (report["images"], report["splits"]["test"]["images"]) == (5, 3)
    assert report["splits"]["train"]["classes"] == {"dog": 4}
    leak = {"same_file": [str(images / "b.jpg")], "same_bytes": [[str(images / "a.jpg"), str(images / "d.jpg")]]}
    assert report["shared"] == [{"splits": [name, "test"], **leak} for name in ("train", "trainval")]
