"""A small VOC data set of coloured shapes, drawn on the spot."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

SHAPES = ("disc", "square", "triangle")
SIZE = (128, 192)


def make_shapes(folder: str | os.PathLike[str], n_train: int = 60, n_test: int = 20, seed: int = 0) -> None:
    """Write images of one or two shapes each. Only a shape's outline tells its class: the colours are random."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for split, count in (("trainval", n_train), ("test", n_test)):
        names = [f"{split}-{number:03}" for number in range(count)]
        (folder / f"ImageSets/Main/{split}.txt").write_text("".join(f"{name}\n" for name in names))
        for name in names:
            image = rng.normal(rng.uniform(30, 90, 3), 12, (*SIZE, 3)).clip(0, 255).astype(np.uint8)
            objects = "".join(add_shape(image, half, rng) for half in rng.permutation(2)[: rng.integers(1, 3)])
            Image.fromarray(image).save(folder / f"JPEGImages/{name}.jpg", quality=92)
            (folder / f"Annotations/{name}.xml").write_text(f"<annotation>{objects}</annotation>\n")


def add_shape(image: np.ndarray, half: int, rng: np.random.Generator) -> str:
    """Draw in the left or the right half, and return the object's XML."""
    from skimage import draw

    name, side = rng.choice(SHAPES), rng.integers(44, 84)
    top, left = rng.integers(2, SIZE[0] - side - 2), half * SIZE[1] // 2 + rng.integers(2, SIZE[1] // 2 - side - 2)
    bottom, right = top + side, left + side
    if name == "disc":
        pixels = draw.disk((top + side / 2, left + side / 2), side / 2)
    elif name == "square":
        pixels = draw.rectangle((top, left), (bottom, right))
    else:
        pixels = draw.polygon([top, bottom, bottom], [left + side / 2, left, right])
    image[tuple(pixels)] = rng.integers(130, 256, 3)
    corners = {"xmin": left, "ymin": top, "xmax": right, "ymax": bottom}
    box = "".join(f"<{tag}>{value + 1}</{tag}>" for tag, value in corners.items())
    return f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"
