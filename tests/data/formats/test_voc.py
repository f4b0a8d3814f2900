import pytest
from dataset_files import CAT, DOG, noted, objects_in, stems, voc_xml, write, write_image, write_voc

from data import DataError, open_dataset, open_splits


def open_one(root, xml):
    return open_dataset(write_voc(root, {"a": xml}), "all")


def test_corners_become_0_based_with_y_first(tmp_path):
    assert open_one(tmp_path, [DOG])[0].bbox.tolist() == [[2, 4, 12, 20]]


@pytest.mark.parametrize(
    "xml",
    [
        voc_xml(size=None),
        voc_xml(size=(0, 0)),
        voc_xml(size=("Unspecified", "")),
        voc_xml(size=("40.0", " 30 ")),
        voc_xml([(" dog\n", " 5 ", "3.0", "2.1e1", "13")]),
        voc_xml(head="<!-- checked! --><filename>stale.jpg</filename>"),
        voc_xml(tags="<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"),
        voc_xml().replace("\n", "\r\n"),
        voc_xml().encode("utf-8-sig"),
        voc_xml().encode("utf-16"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + voc_xml(head="<folder>é</folder>")).encode("latin-1"),
        '\n<?xml version="1.0" encoding="utf-16"?>' + voc_xml(),
        ('<?xml version="1.0" encoding="GBK"?>' + voc_xml()).encode("utf-16"),
    ],
    ids=range(13),
)
def test_other_spellings_give_the_clean_result(tmp_path, xml):
    sample = (dataset := open_one(tmp_path, xml))[0]
    assert objects_in(dataset, origin=1) == [DOG]
    assert sample.difficult.tolist() == [False]


@pytest.mark.parametrize(
    ("declared", "actual", "name"), [("GB2312", "gbk", "汽車"), ("Shift_JIS", "cp932", "犬①"), ("Big5", "big5", "狗")]
)
def test_the_declared_encoding_is_honoured(tmp_path, declared, actual, name):
    xml = voc_xml([(name, *DOG[1:])])
    assert open_one(tmp_path, f"<?xml version='1.0' encoding='{declared}'?>{xml}".encode(actual)).class_names == (name,)
    with pytest.raises(DataError, match=r"a\.xml: line 3 is not UTF-8 text; save it as UTF-8"):
        open_one(tmp_path, xml.encode(actual))


def test_a_box_that_cvat_turned(tmp_path):
    tags = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    assert objects_in(open_one(tmp_path, voc_xml([("dog", 10, 13, 30, 17)], tags=tags)), origin=1) == [
        ("dog", 18, 5, 22, 25)
    ]


def test_fractional_corners_are_kept(tmp_path):
    assert open_one(tmp_path, [("dog", 10.5, 3, 21, 13)])[0].bbox[0, 1] == 9.5


@pytest.mark.parametrize(
    ("text", "expected"),
    [("0", False), ("false", False), ("Unspecified", False), ("", False), (" 1 ", True), ("True", True)],
)
def test_difficult(tmp_path, text, expected):
    assert open_one(tmp_path, voc_xml(tags=f"<difficult>{text}</difficult>"))[0].difficult.tolist() == [expected]


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("", "malformed XML"),
        (voc_xml()[:-20], "malformed XML"),
        (voc_xml([("dog", "10,5", 3, 21, 13)]), "xmin is '10,5'"),
        (voc_xml().replace("ymax", "bottom"), "ymax is missing"),
        (voc_xml([("", 5, 3, 21, 13)]), "no <name>"),
        (voc_xml().replace("bndbox", "polygon"), "no <bndbox>"),
        (voc_xml(tags="<difficult>maybe</difficult>"), "difficult is 'maybe'"),
    ],
    ids=range(7),
)
def test_errors_name_file_and_cause(tmp_path, xml, cause):
    with pytest.raises(DataError, match=rf"a\.xml: .*{cause}"):
        open_one(tmp_path, xml)


def test_one_error_names_the_first_20_bad_files(tmp_path):
    with pytest.raises(DataError, match="and 5 more") as error:
        open_splits(write_voc(tmp_path, {f"{index:02}": "<annotation>" for index in range(25)}))
    assert str(error.value).count(".xml: malformed") == 20


@pytest.mark.parametrize(
    "listing",
    ["\na.1\r\n\r\n b c \r\n", "a.1\nb c".encode("utf-8-sig"), "a.1\nb c".encode("utf-16"), "a.1.jpg\nb c.JPG\na.1"],
)
def test_split_lists_as_people_save_them(tmp_path, listing):
    write(write_voc(tmp_path, {"a.1": [DOG], "b c": [CAT], "d": []}) / "ImageSets/Main/train.txt", listing)
    assert stems(open_dataset(tmp_path, "train")) == ["a.1", "b c"]
    assert noted(open_splits(tmp_path), "no split list") == ["d.jpg"]


def test_listed_ids_need_image_and_annotation(tmp_path):
    write_voc(tmp_path, {"a": [DOG], "b": [DOG]}, {"train": ["a", "b", "c"]})
    (tmp_path / "JPEGImages/b.jpg").unlink()
    with pytest.raises(DataError, match=r"(?s)train\.txt: 'c' has no annotation.*b\.xml: .*no image"):
        open_splits(tmp_path)


@pytest.mark.parametrize("given", ["", "VOCdevkit", "VOCdevkit/VOC2007"])
def test_official_layout_from_any_parent(tmp_path, given):
    lists = {"trainval": "ab", "train": "a", "val": "b", "test": "c", "dog_train": ["a  1"], "cat_test": ["c -1"]}
    root = write_voc(tmp_path / "VOCdevkit/VOC2007", {"a": [DOG], "b": [CAT], "c": [DOG]}, lists)
    write(root / "ImageSets/Segmentation/train.txt", "c\n")
    write_image(root / "SegmentationClass/a.png")
    write(tmp_path / "__MACOSX/VOCdevkit/._a.xml", b"\0")
    splits = open_splits(tmp_path / given)
    assert {name: "".join(stems(split)) for name, split in splits.by_name.items()} == dict(list(lists.items())[:4])
    assert (splits.format, splits.class_names, len(splits.notes)) == ("VOC", ("cat", "dog"), 1)
    assert noted(splits, "masks") == ["a.png"]


def test_cvat_layout_with_subfolders(tmp_path):
    lists = {"default": ["x/0", "y/0"], "dog_default": ["x/0 1", "y/0 -1"]}
    write(write_voc(tmp_path, {"x/0": [DOG], "y/0": [CAT]}, lists) / "labelmap.txt", "background:0,0,0::\n")
    dataset = open_dataset(tmp_path, "default")
    assert [path.parent.name for path in dataset.paths] == ["x", "y"]
    assert [objects_in(dataset, index, origin=1) for index in (0, 1)] == [[DOG], [CAT]]


def test_roboflow_layout_with_namesakes(tmp_path):
    for split, objects in ("train", [DOG]), ("valid", [CAT]):
        write_voc(tmp_path, {"a": objects}, None, split, split)
    assert objects_in(open_dataset(tmp_path, "validation"), origin=1) == [CAT]


@pytest.mark.parametrize(("images", "labels"), [("", ""), ("Fotos", "Etiketten"), ("", "xml")])
def test_folders_of_any_name(tmp_path, images, labels):
    for name in "a.JPG", "b.jpeg", "c.png", "unlabelled.jpg":
        write_image(tmp_path / images / name)
    for stem in "a", "b", "c", "gone":
        write(tmp_path / labels / f"{stem}.xml", voc_xml())
    write(tmp_path / labels / "settings.xml", "<settings/>")
    write(tmp_path / labels / "notes.txt", "to do")
    splits = open_splits(tmp_path)
    assert stems(splits.by_name["all"]) == ["a", "b", "c"]
    assert noted(splits, "left out") == ["gone.xml", "notes.txt", "settings.xml", "unlabelled.jpg"]


@pytest.mark.parametrize(("batches", "names"), [("xy", "01"), ("xyz", "01"), ("xyz", "0")])
def test_an_orphan_does_not_take_a_namesake(tmp_path, batches, names):
    for batch in batches:
        write_voc(tmp_path, dict.fromkeys(names, (DOG,)), None, batch, batch)
    (tmp_path / "x/0.jpg").unlink()
    (tmp_path / "y/0.xml").unlink()
    splits = open_splits(tmp_path)
    assert noted(splits, "left out") == ["0.jpg", "0.xml"]
    assert len(splits.by_name["all"]) == len(batches) * len(names) - 2


def test_filename_settles_a_tie_and_stands_in_for_the_stem(tmp_path):
    for name in "a.jpg", "a.png", "photo.jpg":
        write_image(tmp_path / name)
    write(tmp_path / "a.xml", voc_xml())
    with pytest.raises(DataError, match=r"a\.xml: may belong with .*a\.jpg or with .*a\.png"):
        open_splits(tmp_path)
    write(tmp_path / "a.xml", voc_xml(head="<filename>a.png</filename>"))
    write(tmp_path / "b.xml", voc_xml(head=r"<filename>C:\data\photo.jpg</filename>"))
    assert [path.name for path in open_dataset(tmp_path, "all").paths] == ["a.png", "photo.jpg"]
