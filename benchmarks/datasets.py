"""Time and memory to open a data set and to check it, for each format and size.

python benchmarks/datasets.py [--formats VOC COCO YOLO COCO+outlines] [--images 10000 100000] [--repeats 3]
    [--suffix jpg]

Every image is its own noise. Nearly all share their length with others, and as `bmp` all do, which is the hard case
for finding copies.
"""

import argparse
import json
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from data import find_unreadable, inspect_splits, open_splits

BOXES_PER_IMAGE = 7
SIDE = 64
NAMES = [f"class{index:02}" for index in range(20)]

Objects = list[tuple[int, ...]]  # label, x, y, width, height


def write_voc(root: Path, split: str, images: dict[str, Objects]) -> None:
    for name, objects in images.items():
        body = "".join(
            f"\t<object>\n\t\t<name>{NAMES[label]}</name>\n\t\t<pose>Unspecified</pose>\n\t\t<truncated>0</truncated>\n"
            f"\t\t<difficult>0</difficult>\n\t\t<bndbox>\n\t\t\t<xmin>{x + 1}</xmin>\n\t\t\t<ymin>{y + 1}</ymin>\n"
            f"\t\t\t<xmax>{x + w + 1}</xmax>\n\t\t\t<ymax>{y + h + 1}</ymax>\n\t\t</bndbox>\n\t</object>\n"
            for label, x, y, w, h in objects
        )
        head = f"\t<filename>{name}</filename>\n\t<size><width>{SIDE}</width><height>{SIDE}</height></size>\n"
        (root / "labels" / name).with_suffix(".xml").write_text(f"<annotation>\n{head}{body}</annotation>\n")
    (root / "ImageSets/Main").mkdir(parents=True, exist_ok=True)
    (root / f"ImageSets/Main/{split}.txt").write_text("\n".join(Path(name).stem for name in images))


def write_coco(root: Path, split: str, images: dict[str, Objects], outline_points: int = 0) -> None:
    rest = {"iscrowd": 0} | ({"segmentation": [[123.45] * 2 * outline_points]} if outline_points else {})
    document = {
        "images": [{"id": id_, "file_name": name, "width": SIDE, "height": SIDE} for id_, name in enumerate(images)],
        "annotations": [
            {"image_id": id_, "category_id": label, "bbox": box, "area": box[2] * box[3], **rest}
            for id_, objects in enumerate(images.values())
            for label, *box in objects
        ],
        "categories": [{"id": label, "name": name} for label, name in enumerate(NAMES)],
    }
    (root / f"labels/instances_{split}.json").write_text(json.dumps(document))


def write_yolo(root: Path, split: str, images: dict[str, Objects]) -> None:
    for name, objects in images.items():
        rows = (
            f"{label} {(x + w / 2) / SIDE:.6f} {(y + h / 2) / SIDE:.6f} {w / SIDE:.6f} {h / SIDE:.6f}\n"
            for label, x, y, w, h in objects
        )
        (root / "labels" / name).with_suffix(".txt").write_text("".join(rows))
    (root / f"{split}.txt").write_text("".join(f"./images/{name}\n" for name in images))
    (root / "data.yaml").write_text(f"train: train.txt\nval: val.txt\nnames: {NAMES}\n")


WRITERS = {
    "VOC": write_voc,
    "COCO": write_coco,
    "YOLO": write_yolo,
    "COCO+outlines": partial(write_coco, outline_points=45),
}


def write_set(root: Path, kind: str, count: int, suffix: str) -> None:
    rng = random.Random(0)
    (root / "images").mkdir()
    (root / "labels").mkdir()
    splits: dict[str, dict[str, Objects]] = {"train": {}, "val": {}}
    for index in range(count):
        image = root / f"images/{index:06}.{suffix}"
        Image.frombytes("RGB", (SIDE, SIDE), rng.randbytes(3 * SIDE * SIDE)).save(image)
        objects = [(rng.randrange(20), *rng.choices(range(1, SIDE // 2), k=4)) for _ in range(BOXES_PER_IMAGE)]
        splits["train" if index < 0.8 * count else "val"][image.name] = objects
    for split, images in splits.items():
        WRITERS[kind](root, split, images)


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def peak_mib() -> float:
    """Linux's high-water mark of resident memory. Unlike ru_maxrss, it starts afresh in a spawned process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure(root: str) -> list[float]:
    before = peak_mib()
    splits, *opening = timed(lambda: open_splits(root))
    _, *checking = timed(lambda: (inspect_splits(splits), find_unreadable(splits.train), find_unreadable(splits.test)))
    kept = sum(getattr(column, "nbytes", 0) for column in vars(splits.train.table).values())
    return [*opening, *checking, peak_mib() - before, kept / 2**20]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=["VOC", "COCO", "YOLO"])
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--suffix", choices=["jpg", "bmp"], default="jpg")
    options = parser.parse_args()
    print("| Format | Images | Open, wall / CPU (s) | Check, wall / CPU (s) | Peak added (MiB) | Arrays kept (MiB) |")
    print("|---|--:|--:|--:|--:|--:|")
    row = "| {} | {:,} | {:.2f} / {:.2f} | {:.2f} / {:.2f} | {:.0f} | {:.1f} |"
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_process:
        for kind in options.formats:
            for count in options.images:
                with tempfile.TemporaryDirectory() as root:
                    write_set(Path(root), kind, count, options.suffix)
                    runs = [fresh_process.apply(measure, (root,)) for _ in range(options.repeats)]
                print(row.format(kind, count, *map(statistics.median, zip(*runs, strict=True))), flush=True)


if __name__ == "__main__":
    main()
