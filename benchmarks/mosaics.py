"""Paste a data set's images into mosaics, which makes its objects small in large images. It writes a VOC folder.

python benchmarks/mosaics.py FOLDER OUT [--side=4]
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import fire
import numpy as np
from PIL import Image

import data


def main(folder, out, side=4):
    """All images must have one size. A split's last mosaic is filled up with black."""
    splits, out = data.open_splits(folder), Path(out)
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (out / part).mkdir(parents=True)
    for split, dataset in (("trainval", splits.train), ("test", splits.test)):
        names = []
        for first in range(0, len(dataset), side * side):
            names.append(f"{split}-{first // side**2:03}")
            picture, objects = mosaic(dataset.subset(np.arange(len(dataset))[first : first + side * side]), side)
            picture.save(out / "JPEGImages" / f"{names[-1]}.jpg", quality=95)
            (out / "Annotations" / f"{names[-1]}.xml").write_text(f"<annotation>{objects}</annotation>")
        (out / "ImageSets/Main" / f"{split}.txt").write_text("\n".join(names))


def mosaic(dataset, side):
    height, width = dataset.sizes[0].tolist()
    picture, objects = Image.new("RGB", (side * width, side * height)), ""
    for index, sample in enumerate(dataset):
        top, left = index // side * height, index % side * width
        picture.paste(Image.fromarray(sample.image.transpose(1, 2, 0)), (left, top))
        for box, label in zip(
            sample.bbox + np.array([top, left] * 2) + 1, sample.label, strict=True
        ):  # VOC counts from 1
            corners = "".join(
                f"<{tag}>{at:g}</{tag}>" for tag, at in zip(("ymin", "xmin", "ymax", "xmax"), box, strict=True)
            )
            objects += f"<object><name>{dataset.class_names[label]}</name><bndbox>{corners}</bndbox></object>"
    return picture, objects


if __name__ == "__main__":
    fire.Fire(main)
