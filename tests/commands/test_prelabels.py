import os
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

import data
import train as commands
from trainer import FasterRCNNTrainer

NAMES = ["=1+1 <b>", "猫", "no"]


@pytest.fixture
def photos(cli):
    FasterRCNNTrainer(tiny.network(class_names=NAMES)).save("runs/a/last.pt")
    os.makedirs("photos/val")
    sideways = Image.Exif()
    sideways[0x0112] = 6
    for seed, (name, options) in enumerate(
        [("a b.jpg", {}), ("val/a b.png", {}), ("c.webp", {}), ("d.jpg", {"exif": sideways})]
    ):
        Image.fromarray(tiny.picture(seed).transpose(1, 2, 0)).save(f"photos/{name}", **options)


def read_by_supervision(format):
    reader = pytest.importorskip("supervision").DetectionDataset
    if format == "voc":
        return reader.from_pascal_voc("out/JPEGImages", "out/Annotations")
    if format == "coco":
        return reader.from_coco("out/images", "out/annotations/instances_default.json")
    return reader.from_yolo("out/images", "out/labels", "out/data.yaml")


@pytest.mark.parametrize("format", ["voc", "coco", "yolo"])
def test_we_and_another_reader_get_the_same_boxes_back(photos, format):
    results = commands.predict("photos", format=format, out="out", score_thresh=0.4)
    by_pixels = {data.read_image(found.path).tobytes(): found for found in results}
    assert len(by_pixels) == 4 and all(map(len, results))
    splits = data.open_splits("out")
    samples = [*splits.train, *splits.test]
    assert len(samples) == 4
    for sample in samples:
        found = by_pixels[sample.image.tobytes()]
        np.testing.assert_allclose(sample.bbox, found.bbox, atol=0.02)
        assert [splits.class_names[label] for label in sample.label] == found.names

    theirs = read_by_supervision(format)
    assert len(theirs) == 4
    for path, image, boxes in theirs:
        found = by_pixels[data.read_image(path).tobytes()]
        assert image.shape[:2] == found.size
        np.testing.assert_allclose(boxes.xyxy, found.xyxy, atol=1.01)  # it counts VOC's last pixel
        assert [theirs.classes[label] for label in boxes.class_id] == found.names


@pytest.mark.parametrize("format", ["voc", "coco", "yolo"])
def test_images_with_nothing_found_are_kept_and_labels_are_never_overwritten(cli, photos, format):
    cli("predict", "photos", f"--format={format}", "--score-thresh=1")
    written = {file: file.read_bytes() for file in Path("prelabels").rglob("*.*")}
    assert len(data.list_images("prelabels")) == 4
    assert "never overwritten" in cli("predict", "photos", "--format=voc", "--out=prelabels", status=2).err
    cli("predict", "photos", f"--format={format}")
    assert os.path.isdir("prelabels-2") and written == {file: file.read_bytes() for file in written}


def test_a_few_images_detections_are_printed(cli, photos):
    printed = cli("predict", "photos", "--score-thresh=0.4").out
    assert "detections in photos/c.webp (120x90)" in printed and "x_min" in printed
