import pytest
from dataset_files import CAT, DOG, noted, objects_in, stems, write, write_image, write_yolo, yolo_rows

from data import DataError, open_dataset, open_splits

NAMES = "names: [cat, dog]\n"


def open_one(root, rows, config=NAMES):
    write_yolo(root / "images", root / "labels", {"a": rows})
    write(root / "data.yaml", config)
    return open_dataset(root, "all")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("data.yaml", NAMES),
        ("pets.yml", "names:\n  1: dog\n  0: cat\n"),
        ("labels/classes.txt", "cat\r\ndog\r\n\r\n".encode("utf-8-sig")),
        ("obj.names", "cat\ndog"),
        ("_darknet.labels", "cat\ndog"),
    ],
)
def test_class_files_and_backgrounds(tmp_path, file, text):
    write_yolo(tmp_path / "images", tmp_path / "labels", {"a": [DOG, CAT], "empty": "", "none": None})
    write(tmp_path / file, text)
    write(tmp_path / "labels/gone.txt", yolo_rows())
    write(tmp_path / "notes.json", '{"categories": [{"id": 0, "name": "cat"}], "info": {}}')
    splits = open_splits(tmp_path)
    assert [objects_in(splits.by_name["all"], index) for index in range(3)] == [[DOG, CAT], [], []]
    assert (noted(splits, "background"), noted(splits, "left out")) == (["none.jpg"], ["gone.txt"])
    assert not noted(splits, "clipped")


@pytest.mark.parametrize(
    ("rows", "config"),
    [
        ("\n 1.0\t.5  5e-1 .5 .2 \r\n\r\n", ""),
        ("1 .5 .5 .5 .2 7", ""),
        ("1 .25 .4 .75 .5 .5 .6", ""),
        ("1 .5 .5 .5 .2 .1 .1 2 .9 .9 2", "kpt_shape: [2, 3]"),
    ],
    ids=["spacing", "track id", "polygon", "keypoints"],
)
def test_kinds_of_row(tmp_path, rows, config):
    assert objects_in(open_one(tmp_path, rows, NAMES + config)) == [("dog", 10, 12, 30, 18)]


def test_names_that_yaml_would_convert_stay_text(tmp_path):
    assert open_one(tmp_path, [DOG], "names: [no, 007, null]").class_names == ("no", "007", "null")


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        ("2 .5 .5 .5 .2", NAMES, r"a\.txt: line 1: class 2 is not one of 0 to 1"),
        ("\n1 .5 .5", NAMES, r"a\.txt: line 2: expected"),
        ("1 0,5 0,5 0,5 0,2", NAMES, r"a\.txt: line 1: .*'0,5'"),
        ("1 20 15 10 10", NAMES, r"a\.txt: line 1: .*not pixels"),
        ("1 1 .5 .5 .5 .2", NAMES, r"a\.txt: line 1: column 2 \(1\) is an extra one"),
        ("1 37 .5 .5 .5 .2 .9", NAMES, r"a\.txt: line 1: column 2 \(37\) is an extra one"),
        ("1 .98 .5 .5 .5 .2", NAMES, r"a\.txt: line 1: column 2 \(0.98\) is an extra one"),
        ("1 .5 .5 .5 .2 .9 7", NAMES, r"a\.txt: line 1: column 7 \(7\) is an extra one"),
        ("Car 0.00 0 -1.5 5 3 21 13", NAMES, r"a\.txt: line 1: .*'Car'; export the labels as"),
        ("", "names: {0: cat, 2: dog}", r"data\.yaml: .*without gaps"),
        ("", "names: [cat", r"data\.yaml: malformed YAML"),
        ("", NAMES + "train: images/train", r"data\.yaml: .*not found"),
    ],
)
def test_errors_name_file_and_cause(tmp_path, rows, config, message):
    with pytest.raises(DataError, match=message):
        open_one(tmp_path, rows, config)


@pytest.mark.parametrize(
    ("images", "labels", "config"),
    [
        ("images/{}", "labels/{}", "path: ../datasets/pets\ntrain: images/train\nval: images/valid\ntest:"),
        ("images/{}", "labels/{}", "train: [/content/pets/images/train]\nval: C:\\pets\\images\\valid"),
        ("{}/images", "{}/labels", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        ("images/{}", "labels/{}", "path: ./\ntrain: train.txt\nValidation: valid.txt"),
        ("obj_{}_data", "obj_{}_data", None),
    ],
    ids=["Ultralytics", "another machine", "Roboflow", "CVAT Ultralytics", "CVAT YOLO 1.1"],
)
def test_layouts(tmp_path, images, labels, config):
    for split, objects in ("train", [DOG]), ("valid", [CAT]):
        write_yolo(tmp_path / images.format(split), tmp_path / labels.format(split), {"a": objects})
        write(tmp_path / f"{split}.txt", f"data/{images.format(split)}/a.jpg\n")
    write(tmp_path / ("data.yaml" if config else "obj.names"), NAMES + config if config else "cat\ndog\n")
    splits = open_splits(tmp_path)
    assert list(splits.by_name) == ["train", "val"]
    assert (splits.format, objects_in(splits.train), objects_in(splits.val)) == ("YOLO", [DOG], [CAT])


def test_a_yaml_file_may_point_elsewhere(tmp_path):
    write_yolo(tmp_path / "pets/images/day", tmp_path / "pets/labels/day", {"a": [DOG]})
    write_yolo(tmp_path / "pets/images/night", tmp_path / "pets/labels/night", {"a": [CAT]})
    file = write(tmp_path / "configs/pets.yaml", NAMES + "path: ../pets\ntrain: images/day\nval: images/night")
    for path in file, file.parent, tmp_path:
        assert objects_in(open_dataset(path, "val")) == [CAT]


def test_an_unlabelled_split_is_not_scored_as_background(tmp_path):
    for split, objects in ("train", [DOG]), ("val", [CAT]), ("test", None):
        write_yolo(tmp_path / "images" / split, tmp_path / "labels" / split, {split[:2]: objects})
    write(tmp_path / "data.yaml", NAMES + "train: images/train\nval: images/val\ntest: images/test")
    splits = open_splits(tmp_path)
    assert (splits.test.split, noted(splits, "left out")) == ("val", ["te.jpg"])


def test_a_folder_of_backgrounds_in_a_labelled_split(tmp_path):
    write_yolo(tmp_path / "train/images", tmp_path / "train/labels", {"a": [DOG], "empty/b": None})
    write_image(tmp_path / "preview.jpg")
    write(tmp_path / "classes.txt", "cat\ndog")
    assert stems(open_dataset(tmp_path, "train")) == ["a", "b"]


def test_each_folder_uses_its_own_class_list(tmp_path):
    for batch, names in ("x", ("cat", "dog")), ("y", ("dog", "cat")):
        write_yolo(tmp_path / batch, tmp_path / batch, {"a": yolo_rows([DOG], names)})
        write(tmp_path / batch / "classes.txt", "\n".join(names))
    assert [objects_in(open_dataset(tmp_path, "all"), index) for index in (0, 1)] == [[DOG], [DOG]]


def test_a_blank_class_name_does_not_shift_the_others(tmp_path):
    write_yolo(tmp_path, tmp_path, {"a": [DOG]})
    write(tmp_path / "classes.txt", "cat\n\ndog\n")
    with pytest.raises(DataError, match=r"classes\.txt: line 2 is blank"):
        open_splits(tmp_path)


def test_without_names_classes_go_by_number(tmp_path):
    write_yolo(tmp_path, tmp_path, {"a": [DOG]})
    assert open_dataset(tmp_path, "all").class_names == ("0", "1")
    assert objects_in(open_dataset(tmp_path, "all", ["cat", "dog"])) == [DOG]


@pytest.mark.parametrize(
    "rows",
    [
        "1 .5 .5 .5 .2 .4 .5 2 .6 .5 2",
        "1 .5 .5 .5 .2 .4 .5 1",
        "1 .5 .5 .5 .2 0 0 0 0 0 0\n0 .2 .2 .1 .1 .2 .2 2 0 0 0",
    ],
)
def test_keypoints_with_a_visibility_need_no_yaml_file(tmp_path, rows):
    write_yolo(tmp_path, tmp_path, {"a": rows})
    assert objects_in(open_dataset(tmp_path, "all"))[0] == ("1", 10, 12, 30, 18)


@pytest.mark.parametrize("row", ["1 .5 .5 .5 .2 .4 .45 .6 .55", "1 .5 .5 .5 .2 .4 .45 1 .6 .55 1"])
def test_rows_that_may_be_polygons_or_poses(tmp_path, row):
    write_yolo(tmp_path, tmp_path, {"a": row})
    with pytest.raises(DataError, match=r"a\.txt: .*polygons, or boxes followed by keypoints"):
        open_splits(tmp_path)
    write_yolo(tmp_path, tmp_path, {"b": "1 .25 .4 .75 .5 .5 .6"})  # a set's poses are all of one length
    assert objects_in(open_dataset(tmp_path, "all"), 1) == [("1", 10, 12, 30, 18)]


def test_makesense_names_its_classes_in_labels_txt(tmp_path):
    write_yolo(tmp_path, tmp_path, {"a": [DOG]})
    write(tmp_path / "labels.txt", "cat\ndog")
    assert objects_in(open_dataset(tmp_path, "all")) == [DOG]
    assert open_dataset(tmp_path, "all", ["0", "1"])[0].label.tolist() == [1]


def test_class_names_in_another_encoding(tmp_path):
    write_yolo(tmp_path, tmp_path, {"a": [DOG]})
    write(tmp_path / "classes.txt", "猫\n狗".encode("gbk"))
    with pytest.raises(DataError, match=r"classes\.txt: .*save it as UTF-8"):
        open_splits(tmp_path)
