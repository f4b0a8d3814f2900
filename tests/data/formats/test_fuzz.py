"""Whatever a file holds, a reader gives valid samples or a DataError."""

import json
import os
import random
import re

import pytest
from dataset_files import (
    CAT,
    DOG,
    coco_document,
    write,
    write_coco,
    write_cvat,
    write_image,
    write_labelme,
    write_voc,
    write_yolo,
)

from data import DataError, open_splits

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 250))
TOKENS = [
    *b'NaN -Infinity 1e999 -1 0 0.5 1e30 null true [] {} [[]] {"id":[]} "" "x" "\\ud800" "\\u0000"'.split(),
    *b"< > &a; *a ? : ,".split(),
    *(b"", b"\n", b"\0", b"\xff", b"9" * 400, "²".encode(), b"<object/>", b"<?xml version='1.0' encoding='x'?>"),
]


def mutate(content, rng):
    pieces = re.findall(rb'(?s)"\w*"|[\w.]+|.', content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        pieces[at] = rng.choice([rng.choice(TOKENS), rng.choice(TOKENS), rng.choice(pieces), rng.randbytes(1)])
    return b"".join(pieces[: rng.choice([None] * 9 + [at])])


def mutate_json(content, rng):
    """Keeps the syntax, so that the change reaches the reader."""
    document = json.loads(content)
    entry = rng.choice(rng.choice(list(document.values())))
    key = rng.choice([*entry, "area", "iscrowd", "supercategory"])
    value = rng.choice([None, True, -1, 0.5, 10**400, 1e308, float("nan"), "", "²", "\ud800", "\0", [], {}, [[]] * 4])
    entry[key] = rng.choice([value, [value] * 4])
    return json.dumps(document).encode()


def write_set(root, kind):
    if kind == "voc":
        write_voc(root, {"a": [DOG, CAT], "b": [DOG]}, {"train": "ab"})
    elif kind == "coco":
        write_coco(root / "train.json", root, coco_document({"a.jpg": [DOG, CAT], "b.jpg": []}))
    elif kind == "labelme":
        write_labelme(root, {"a": [DOG, CAT], "b": [DOG]})
    elif kind == "cvat":
        shapes = (
            '<ellipse label="a" cx="9" cy="9" rx="4" ry="2" rotation="9"/><polygon label="a" points="1,2;9,4;5,8"/>'
        )
        write_cvat(root, {"a.jpg": shapes, "b.jpg": [DOG]})
    elif kind == "masks":
        document = coco_document({"a.jpg": [DOG, CAT]})
        document["annotations"][0] |= {"bbox": [], "segmentation": {"size": [30, 40], "counts": "o05i000"}}
        document["annotations"][1] |= {"bbox": [], "segmentation": [[1, 2, 9, 4, 5, 8]]}
        write_coco(root / "train.json", root, document)
    else:
        write_yolo(root / "images", root / "labels", {"a": "0 .5 .5 .2 .2\n1 .1 .1 .5 .1 .3 .6\n", "b": [DOG]})
        write_image(root / "images/c.png")
        write(root / "data.yaml", "train: [images]\nval: images\nnames:\n  0: cat\n  1: dog\n")


@pytest.mark.filterwarnings("ignore::Warning:PIL")
@pytest.mark.parametrize(
    ("kind", "name", "change"),
    [
        ("voc", "Annotations/a.xml", mutate),
        ("voc", "ImageSets/Main/train.txt", mutate),
        ("voc", "JPEGImages/a.jpg", mutate),
        ("coco", "train.json", mutate),
        ("coco", "train.json", mutate_json),
        ("masks", "train.json", mutate),
        ("labelme", "a.json", mutate),
        ("cvat", "annotations.xml", mutate),
        ("yolo", "labels/a.txt", mutate),
        ("yolo", "data.yaml", mutate),
        ("yolo", "images/c.png", mutate),
    ],
)
def test_a_result_or_our_error(tmp_path, kind, name, change):
    write_set(tmp_path, kind)
    clean, rng = (tmp_path / name).read_bytes(), random.Random(0)
    refused = 0
    for _ in range(ROUNDS):
        write(tmp_path / name, change(clean, rng))
        try:
            splits = open_splits(tmp_path)
            samples = [*splits.train, *splits.test]
        except DataError as error:
            assert str(tmp_path) in str(error)
            refused += 1
            continue
        for sample in samples:
            low, high = sample.bbox[:, :2], sample.bbox[:, 2:]
            assert ((low >= 0) & (low < high) & (high <= sample.image.shape[1:])).all()
            assert set(sample.label) <= set(range(len(splits.class_names)))
    assert 0 < refused < ROUNDS
