import pytest
from dataset_files import CAT, DOG, noted, objects_in, write, write_cvat

from data import DataError, open_splits


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([DOG], DOG[1:]),
        ('<box label="dog" xtl="10" ytl="13" xbr="30" ybr="17" rotation="270.00"/>', (18, 5, 22, 25)),
        ('<box label="dog" xtl="15" ytl="10" xbr="25" ybr="20" rotation="45"/>', (12.93, 7.93, 27.07, 22.07)),
        ('<ellipse label="dog" cx="13" cy="8" rx="8" ry="5"/>', DOG[1:]),
        ('<ellipse label="dog" cx="20" cy="15" rx="7" ry="1" rotation="45"/>', (15, 10, 25, 20)),
        ('<polygon label="dog" points="5.00,9.00;9,3;21,13"/>', DOG[1:]),
        ('<mask label="dog" rle="0, 160" left="5" top="3" width="16" height="10"/>', DOG[1:]),
        (
            '<polygon label="dog" group_id="2" points="5,3;9,9"/><polygon label="dog" group_id="2" points="21,13"/>',
            DOG[1:],
        ),
    ],
)
def test_shapes(tmp_path, shapes, expected):
    splits = open_splits(write_cvat(tmp_path, {"a.jpg": shapes}))
    assert (splits.format, objects_in(splits.train), splits.findings) == ("CVAT", [("dog", *expected)], {})


def test_classes_are_the_labels_that_can_have_a_box(tmp_path):
    labels = ["dog</name>", "day</name><type>tag</type>", "nose</name><parent>dog</parent>", "cat</name>"]
    meta = "<job><labels>" + "".join(f"<label><name>{label}</label>" for label in labels) + "</labels></job>"
    hard = '<box label="cat" xtl="1" ytl="1" xbr="9" ybr="9"><attribute name="difficult">true</attribute></box>'
    splits = open_splits(write_cvat(tmp_path, {"a.jpg": hard + '<tag label="day"/><points label="nose"/>'}, meta))
    assert (splits.class_names, splits.train[0].difficult.tolist()) == (("dog", "cat"), [True])
    assert "2 shapes dropped, as points, lines and tags give no box: annotations.xml" in splits.notes


@pytest.mark.parametrize("given", ["", "annotations.xml"])
def test_subsets_of_a_project(tmp_path, given):
    subsets = {"Train": [DOG], "Validation": [CAT], "default": [DOG], "Test": []}
    write_cvat(tmp_path, {(subset, "frame.jpg"): objects for subset, objects in subsets.items()})
    splits = open_splits(tmp_path / given)
    assert (objects_in(splits.train), objects_in(splits.test), splits.test.split) == ([DOG], [CAT], "val")
    assert [splits.named(name).paths[0].parent.name for name in ("train", "default")] == ["Train", "default"]
    assert noted(splits, "'test' has no objects") == ["frame.jpg"]


def test_tasks_are_split_by_their_subset_or_folder(tmp_path):
    write_cvat(tmp_path / "train", {"a.jpg": [DOG]}, "<task><subset>default</subset></task>")
    write_cvat(tmp_path / "second", {"a.jpg": [CAT]}, "<task><subset>Test</subset></task>")
    splits = open_splits(tmp_path)
    assert (splits.train.paths, splits.test.paths) == tuple(
        [tmp_path / f"{n}/images/a.jpg"] for n in ("train", "second")
    )


def test_errors_name_file_and_cause(tmp_path):
    write_cvat(tmp_path, {"a.jpg": '<box label="dog" xtl="1"/>'})
    with pytest.raises(DataError, match=r"annotations\.xml: image 1 \('a\.jpg'\): ytl is missing"):
        open_splits(tmp_path)
    write(tmp_path / "annotations.xml", '<annotations><track label="dog"/></annotations>')
    with pytest.raises(DataError, match="export it as `CVAT for images`"):
        open_splits(tmp_path)
