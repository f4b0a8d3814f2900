"""Writes small data sets as labelling tools do. Objects are (name, x1, y1, x2, y2), as files spell them."""

import itertools
import json
from xml.sax.saxutils import escape

from PIL import Image

SIZE = (40, 30)  # width, height
DOG = ("dog", 5, 3, 21, 13)
CAT = ("cat", 11, 7, 31, 25)
_SERIAL = itertools.count()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, size=SIZE, orientation=None):
    """Black on the left, white on the right. Each is other bytes, as photographs are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.new("RGB", size, "white")
    image.paste("black", (0, 0, size[0] // 2, size[1]))
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    exif[0x010E] = f"{next(_SERIAL):06}"  # its description
    image.save(path, exif=exif)
    return path


def voc_xml(objects=(DOG,), size=SIZE, head="", tags=""):
    if size:
        head += f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    body = "".join(
        f"<object><name>{escape(name)}</name>{tags}\n"
        f"<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in objects
    )
    return f"<annotation>\n{head}{body}</annotation>\n"


def write_voc(root, images, splits=None, image_folder="JPEGImages", label_folder="Annotations"):
    """`images` maps each stem to its objects, or to the whole XML; `splits` maps each name to its stems."""
    for stem, objects in images.items():
        write_image(root / image_folder / f"{stem}.jpg")
        write(root / label_folder / f"{stem}.xml", objects if isinstance(objects, str | bytes) else voc_xml(objects))
    for split, stems in (splits or {}).items():
        write(root / "ImageSets/Main" / f"{split}.txt", "".join(f"{stem}\n" for stem in stems))
    return root


def coco_document(images, categories=None, size=SIZE):
    """`images` maps each file name to its objects; `categories` maps each class to its id."""
    categories = categories or {"cat": 1, "dog": 2}
    return {
        "images": [
            {"id": 10 * index, "file_name": name, "width": size[0], "height": size[1]}
            for index, name in enumerate(images)
        ],
        "annotations": [
            {"image_id": 10 * index, "category_id": categories[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for index, objects in enumerate(images.values())
            for name, x1, y1, x2, y2 in objects
        ],
        "categories": [{"id": id_, "name": name} for name, id_ in categories.items()],
    }


def write_coco(file, image_folder, document):
    for entry in document["images"]:
        write_image(image_folder / entry["file_name"])
    return write(file, json.dumps(document))


def yolo_rows(objects=(DOG,), names=("cat", "dog"), size=SIZE):
    width, height = size
    return "".join(
        f"{names.index(name)} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
        f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
        for name, x1, y1, x2, y2 in objects
    )


def write_yolo(image_folder, label_folder, images):
    """`images` maps each stem to its objects, or to the whole text, or to None for no label file."""
    for stem, objects in images.items():
        write_image(image_folder / f"{stem}.jpg")
        if objects is not None:
            write(label_folder / f"{stem}.txt", objects if isinstance(objects, str | bytes) else yolo_rows(objects))


def labelme_document(image_path, objects=(DOG,)):
    """An object may also be a whole shape."""
    shapes = [
        item
        if isinstance(item, dict)
        else {"label": item[0], "points": [item[1:3], item[3:]], "shape_type": "rectangle"}
        for item in objects
    ]
    document = {"version": "5.4.1", "flags": {}, "shapes": shapes, "imagePath": image_path, "imageData": None}
    return document | {"imageHeight": SIZE[1], "imageWidth": SIZE[0]}


def write_labelme(folder, images):
    for stem, objects in images.items():
        write_image(folder / f"{stem}.jpg")
        write(folder / f"{stem}.json", json.dumps(labelme_document(f"{stem}.jpg", objects)))
    return folder


def write_cvat(root, images, meta=""):
    """`images` maps each name, or each subset and name, to its objects or to the XML of its shapes."""
    body = ""
    for key, objects in images.items():
        subset, name = key if isinstance(key, tuple) else ("", key)
        write_image(root / "images" / subset / name)
        if not isinstance(objects, str):
            objects = "".join('<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*item) for item in objects)
        body += f'<image name="{name}" subset="{subset}" width="{SIZE[0]}" height="{SIZE[1]}">{objects}</image>\n'
    write(root / "annotations.xml", f"<annotations><version>1.1</version><meta>{meta}</meta>\n{body}</annotations>")
    return root


def objects_in(dataset, index=0, origin=0):
    """An image's objects as a file spells them, where `origin` is 1 for VOC."""
    found = dataset.annotation(index)
    return [
        (dataset.class_names[label], *(round(value + origin, 2) for value in (x1, y1, x2, y2)))
        for label, (y1, x1, y2, x2) in zip(found.label, found.bbox.tolist(), strict=True)
    ]


def stems(dataset):
    return [path.stem for path in dataset.paths]


def noted(splits, what):
    """The names of the files under findings that mention `what`."""
    files = (file for kind, files in splits.findings.items() if what in kind for file in files)
    return sorted(file.replace("\\", "/").rpartition("/")[2] for file in files)
