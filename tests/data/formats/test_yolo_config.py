import pytest
from dataset_files import CAT, DOG, objects_in, stems, write, write_yolo

from data import DataError, open_splits

NAMES = "names: [cat, dog]\n"


def write_splits(root, **splits):
    for split, letters in splits.items():
        write_yolo(root / split / "images", root / split / "labels", dict.fromkeys(letters, (DOG,)))


@pytest.mark.parametrize(
    ("folder", "config", "expected"),
    [
        ("", "train: [train/images, ../two/train/images]\nval: val/images", "abd"),
        ("", "train: ../two/train/images\nval: val/images", "d"),
        ("", "train: [train/images/b.jpg, ../two/train/images/d.jpg]\nval: val/images", "bd"),
        ("", "train: list.txt\nval: val/images", "ad"),
        ("", "train: ../train/images\nval: ../valid/images", "ab"),
        ("", "train: Train\\Images\nval: validation", "ab"),
        ("data", "path: /home/someone/project/data\ntrain: train/images\nval: val/images", "ab"),
        ("sets/pets", "path: D:\\sets\\pets\ntrain: train/images\nval: val/images", "ab"),
    ],
)
def test_where_paths_lead(tmp_path, folder, config, expected):
    write_splits(tmp_path / "one" / folder, train="ab", val="c")
    write_splits(tmp_path / "two", train="d")
    write(tmp_path / "one/list.txt", "./train/images/a.jpg\n../two/train/images/d.jpg")
    write(tmp_path / "one/data.yaml", NAMES + config)
    splits = open_splits(tmp_path / "one")
    assert ("".join(stems(splits.train)), stems(splits.val)) == (expected, ["c"])
    assert objects_in(splits.train, -1) == [DOG]
    assert ("d" in expected) == any("outside the set" in note for note in splits.notes)


def test_roboflow_means_its_own_folders(tmp_path):
    write_splits(tmp_path, train="x")
    write_splits(tmp_path / "export", train="a", valid="b")
    write(tmp_path / "export/data.yaml", NAMES + "train: ../train/images\nval: ../valid/images\nroboflow: {version: 1}")
    assert stems(open_splits(tmp_path / "export").train) == ["a"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("path: /elsewhere/data\ntrain: train/images", r"may be .*data.train.images or .*train.images"),
        ("train: [train/images, ../gone/train/images]", "both lead to"),
        ("train: train/images\nval: [data/train/images, night]", "'night', which was not found"),
    ],
)
def test_doubtful_paths_are_refused(tmp_path, config, message):
    write_splits(tmp_path, train="a")
    write_splits(tmp_path / "data", train="b")
    write(tmp_path / "data.yaml", NAMES + config)
    with pytest.raises(DataError, match=rf"data\.yaml: .*{message}"):
        open_splits(tmp_path)


def test_a_count_of_classes_in_place_of_names(tmp_path):
    write_splits(tmp_path, train="a", val="b")
    write(tmp_path / "pets.yaml", "train: train/images\nval: val/images\nnc: 3")
    write(tmp_path / "model.yaml", "nc: 80\nbackbone: []")
    assert open_splits(tmp_path).class_names == ("0", "1", "2")
    assert objects_in(open_splits(tmp_path, ["cat", "dog"]).train) == [DOG]


@pytest.mark.parametrize("given", ["", "obj.data"])
@pytest.mark.parametrize(("held", "split"), [("held", "val"), ("test", "test")])
def test_darknet(tmp_path, given, held, split):
    write_yolo(tmp_path / "obj", tmp_path / "obj", {"a": [DOG], "b": [CAT]})
    write(tmp_path / "fit.txt", "data/obj/a.jpg")
    write(tmp_path / f"{held}.txt", "data/obj/b.jpg")
    write(tmp_path / "pets.list", "cat\ndog")
    write(tmp_path / "coco.names", "person\nbicycle")
    write(
        tmp_path / "obj.data", f"classes= 2\rtrain  = data/fit.txt\nvalid = data/{held}.txt\nnames = data/pets.list\n"
    )
    splits = open_splits(tmp_path / given)
    assert (objects_in(splits.train), splits.test.split, objects_in(splits.test)) == ([DOG], split, [CAT])
