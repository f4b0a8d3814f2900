"""Other people's data, where it lies beside the checkout."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from dataset_files import coco_document, write, yolo_rows

from data import open_dataset, open_splits

SHARED = Path(__file__).resolve().parents[3] / "shared/data"
BCCD = SHARED / "bccd/BCCD"
NAMES = ("Platelets", "RBC", "WBC")

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")


def bccd_objects(stem):
    """0-based, as COCO and YOLO have them, and not repaired."""
    return [
        (item.findtext("name"), *(int(item.findtext(f"bndbox/{tag}")) - 1 for tag in ("xmin", "ymin", "xmax", "ymax")))
        for item in ElementTree.parse(BCCD / f"Annotations/{stem}.xml").findall("object")
    ]


@pytest.mark.parametrize("kind", ["COCO", "YOLO"])
def test_bccd_converted_gives_the_same_samples(tmp_path, kind):
    (tmp_path / "images").symlink_to(BCCD / "JPEGImages")
    for split in "trainval", "test":
        stems = (BCCD / f"ImageSets/Main/{split}.txt").read_text().split()
        images = {f"{stem}.jpg": bccd_objects(stem) for stem in stems}
        if kind == "COCO":
            document = coco_document(images, dict(zip(NAMES, (1, 2, 3), strict=True)), (640, 480))
            write(tmp_path / f"{split}.json", json.dumps(document))
        else:
            write(tmp_path / "classes.txt", "\n".join(NAMES))
            write(tmp_path / f"{split}.txt", "\n".join(f"./images/{name}" for name in images))
            for stem, objects in zip(stems, images.values(), strict=True):
                write(tmp_path / f"labels/{stem}.txt", yolo_rows(objects, NAMES, (640, 480)))
    voc, converted = open_splits(BCCD.parent), open_splits(tmp_path)
    assert (converted.format, converted.class_names, len(voc.train), len(voc.test)) == (kind, NAMES, 292, 72)
    for expected, found in (voc.train, converted.train), (voc.test, converted.test):
        names = [path.name for path in found.paths]
        assert sorted(names) == [path.name for path in expected.paths]
        for index, path in enumerate(expected.paths):
            first, second = expected.annotation(index), found.annotation(names.index(path.name))
            assert (first.size, first.label.tolist()) == (second.size, second.label.tolist())
            np.testing.assert_allclose(first.bbox, second.bbox, atol=1e-3)


def test_chess_opens_as_it_stands():
    for path in SHARED / "chess", SHARED / "chess/test":
        dataset = open_dataset(path, "test")
        assert (len(dataset), dataset.category_ids) == (29, list(range(1, 14)))
    assert dataset[0].bbox[0].tolist() == [373, 832, 373 + 187, 832 + 118]
    splits = open_splits(SHARED / "chess")
    assert (len(splits.train), len(splits.test), splits.findings) == (23, 6, {})
