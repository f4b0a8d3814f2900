"""Over generated layouts: each image is trained on, scored or noted, has its own labels, and leaks into no score."""

import os
import random
import shutil
from pathlib import Path

import pytest
from dataset_files import (
    coco_document,
    objects_in,
    write,
    write_coco,
    write_cvat,
    write_image,
    write_labelme,
    write_voc,
    write_yolo,
    yolo_rows,
)

from data import open_splits

ROUNDS = int(os.environ.get("LAYOUT_ROUNDS", 120))
PARTS = ["train", "valid", "test", "trainval", "train_extra", "eval", "batch 2"]
FOLDERS = [("{}", "{}"), ("{}/images", "{}/labels"), ("images/{}", "labels/{}"), ("{}/Fotos", "{}/Etiketten")]
STRAYS = [
    "cover.png",
    "misc/x.jpg",
    "contact_sheet.jpg",
    "runs/detect/predict/0.jpg",
    "SegmentationClass/0.png",
    "x.dng",
]


def write_layout(root, rng):
    """Returns the objects of each image. Parts reuse names, and no two images have the same box."""
    kind = rng.choice(["VOC", "COCO", "YOLO", "LabelMe", "CVAT"])
    images, labels = rng.choice(FOLDERS)
    parts = rng.sample(PARTS[:4], rng.randint(0, 3)) + rng.sample(PARTS[4:], 1)
    truth, project = {}, {}
    for number, part in enumerate(parts):
        folder, label_folder = root / images.format(part), root / labels.format(part)
        is_labelled = number == 0 or rng.random() < 0.8
        own = {str(n): [("dog", 2 + n, 2 + number, 30, 20)] * is_labelled for n in range(rng.randint(1, 6))}
        if kind == "VOC":
            write_voc(root, own, None, folder, label_folder)
        elif kind == "YOLO":
            write_yolo(folder, label_folder, {stem: objects or None for stem, objects in own.items()})
            write(root / "classes.txt", "cat\ndog")
        elif kind == "LabelMe":
            write_labelme(folder, own)
        else:
            folder = root / "images" / part.replace("train_", "")
            own_files = {f"{stem}.jpg": objects for stem, objects in own.items()}
            project |= {(folder.name, name): objects for name, objects in own_files.items()}
            if kind == "COCO":
                write_coco(root / f"annotations/instances_{folder.name}.json", folder, coco_document(own_files))
        truth |= {folder / f"{stem}.jpg": objects for stem, objects in own.items()}
        if rng.random() < 0.3:
            write_image(folder / "unlabelled.jpg")
    if kind == "CVAT":
        write_cvat(root, project)
    write(root / "runs/detect/predict/labels/0.txt", yolo_rows())
    for name in rng.sample(STRAYS, rng.randint(0, 3)):
        write(root / name, b"")
    for _ in range(rng.choice([0, 1, 5]) if len(truth) > 1 else 0):
        shutil.copy(*rng.sample(sorted(truth), 2))
    return truth


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_every_image_is_accounted_for(tmp_path, seed):
    truth = write_layout(tmp_path, random.Random(seed))
    splits = open_splits(tmp_path)
    scored = [splits.test, *([splits.val] if splits.val else [])]
    used = {path for dataset in (splits.train, *scored) for path in dataset.paths}
    unused = [
        Path(file)
        for what, files in splits.findings.items()
        if what.startswith("images") and ("left out" in what or "neither" in what)
        for file in files
    ]
    every = [path for path in tmp_path.rglob("*") if path.suffix in (".jpg", ".png", ".dng")]
    assert sorted([*used, *unused]) == sorted(every)

    trained = {path.read_bytes() for path in splits.train.paths}
    assert trained and not any(path.read_bytes() in trained for dataset in scored for path in dataset.paths)
    for dataset in splits.by_name.values():
        for index, path in enumerate(dataset.paths):
            assert objects_in(dataset, index, origin=splits.format == "VOC") == truth.get(path, [])
    assert not any(str(tmp_path) in note or len(note) > 250 for note in splits.notes)


def test_a_note_gives_a_count_a_reason_and_a_few_paths(tmp_path):
    write_voc(tmp_path, {"a": [("dog", 2, 2, 9, 9)], "b": [("dog", 2, 2, 9, 9)]}, {"train": "a", "test": "b"})
    for index in range(40):
        write_image(tmp_path / f"{index:02}.jpg")
    splits = open_splits(tmp_path)
    assert splits.notes == ["40 images left out, with no annotation: 00.jpg, 01.jpg, 02.jpg, ..."]
    assert len(splits.findings["images left out, with no annotation"]) == 40
