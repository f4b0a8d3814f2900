"""Images and their boxes as a new data set, in the layouts that labelling tools import."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import yaml
from PIL import Image

from .images import looks_the_same_everywhere, read_image

IMAGE_FOLDERS = {"voc": "JPEGImages", "coco": "images", "yolo": "images"}


class Labelled(NamedTuple):
    file: str  # the image's name in the set's image folder
    size: Sequence[int]
    xyxy: np.ndarray
    labels: np.ndarray


def add_image(source: Path, folder: Path, format: str, stem: str) -> str:
    """Copy an image into a set, as a PNG if tools could differ on its rotation or its colours. Returns its name."""
    images = folder / IMAGE_FOLDERS[format]
    images.mkdir(exist_ok=True)
    if suffix := looks_the_same_everywhere(source):
        return Path(shutil.copyfile(source, images / f"{stem}{suffix}")).name
    Image.fromarray(read_image(source).transpose(1, 2, 0)).save(images / f"{stem}.png", compress_level=1)
    return f"{stem}.png"


def write_labels(folder: Path, format: str, images: Sequence[Labelled], class_names: Sequence[str]) -> None:
    {"voc": write_voc, "coco": write_coco, "yolo": write_yolo}[format](folder, images, class_names)


def write_voc(folder: Path, images: Sequence[Labelled], class_names: Sequence[str]) -> None:
    (folder / "Annotations").mkdir()
    for image in images:
        root = Element("annotation")
        add_children(root, folder=IMAGE_FOLDERS["voc"], filename=image.file)
        add_children(SubElement(root, "size"), width=image.size[1], height=image.size[0], depth=3)
        corners = (image.xyxy.astype(float) + 1).round(2).tolist()  # VOC counts from 1
        for (left, top, right, bottom), label in zip(corners, image.labels, strict=True):
            element = SubElement(root, "object")
            add_children(element, name=class_names[label], pose="Unspecified", truncated=0, difficult=0)
            add_children(SubElement(element, "bndbox"), xmin=left, ymin=top, xmax=right, ymax=bottom)
        indent(root)
        ElementTree(root).write(folder / "Annotations" / f"{Path(image.file).stem}.xml", "utf-8")
    write_lines(folder / "ImageSets/Main/default.txt", [Path(image.file).stem for image in images])


def add_children(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def write_coco(folder: Path, images: Sequence[Labelled], class_names: Sequence[str]) -> None:
    boxes: list[dict[str, object]] = []
    for number, image in enumerate(images, 1):
        for (left, top, right, bottom), label in zip(image.xyxy.tolist(), image.labels.tolist(), strict=True):
            bbox = [round(value, 2) for value in (left, top, right - left, bottom - top)]
            shape = {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0, "segmentation": []}
            boxes.append({"id": len(boxes) + 1, "image_id": number, "category_id": label + 1, **shape})
    document = {
        "info": {"description": "model-labelled"},
        "licenses": [],
        "categories": [{"id": number, "name": name, "supercategory": ""} for number, name in enumerate(class_names, 1)],
        "images": [
            {"id": number, "file_name": image.file, "height": image.size[0], "width": image.size[1]}
            for number, image in enumerate(images, 1)
        ],
        "annotations": boxes,
    }
    write_lines(folder / "annotations/instances_default.json", [json.dumps(document)])


def write_yolo(folder: Path, images: Sequence[Labelled], class_names: Sequence[str]) -> None:
    for image in images:
        low, high = (image.xyxy.reshape(-1, 2, 2) / image.size[::-1]).transpose(1, 0, 2)
        rows = zip(image.labels, np.concatenate([(low + high) / 2, high - low], 1), strict=True)
        lines = [" ".join([str(label), *(f"{value:.7f}" for value in box)]) for label, box in rows]
        write_lines(folder / "labels" / f"{Path(image.file).stem}.txt", lines)
    config = {"train": IMAGE_FOLDERS["yolo"], "names": dict(enumerate(class_names))}
    (folder / "data.yaml").write_bytes(yaml.safe_dump(config, allow_unicode=True, sort_keys=False, encoding="utf-8"))


def write_lines(file: Path, lines: Sequence[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes("".join(f"{line}\n" for line in lines).encode())
