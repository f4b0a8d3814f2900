"""Boxes drawn on pictures, and sheets of such pictures."""

import base64
import colorsys
import io
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .text import printable

Colour = tuple[int, int, int]

SMALLEST_SIDE = 200  # a picture whose long side is shorter gets enlarged, to make room for text
SMALLEST_TEXT = 11
SMALL_BOX = 4  # in text sizes: no tag may cover a box whose mean side is shorter
CELL_SIDE = 400  # of one picture on a contact sheet
CAPTION_SIZE = 14
CELL_GAP = 8
WHITE: Colour = (255, 255, 255)


def vis_bbox(
    img: Any, bbox: Any, label: Any = None, score: Any = None, label_names: Sequence[str] | None = None
) -> Image.Image:
    """Draw boxes on a copy of an image. Arrays, tensors and lists are accepted.

    Args:
        img: RGB, (3, H, W), in 0..255.
        bbox: (N, 4), as (y_min, x_min, y_max, x_max).
        label: (N,) classes, which choose the colours and are written as `label_names` spells them, or as numbers.
        score: (N,). Where there is no room for every tag, the best scores keep theirs.

    The picture has the image's size, except that a very small image is enlarged by a whole factor.
    """
    picture = to_picture(img)
    zoom = math.ceil(SMALLEST_SIDE / max(picture.size))
    if zoom > 1:
        picture = picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)
    boxes = _to_array(bbox).reshape(-1, 4) * float(zoom)
    labels = np.zeros(len(boxes), int) if label is None else _to_array(label).astype(int)
    scores = np.zeros(len(boxes)) if score is None else _to_array(score)
    tags = []
    for number, value in zip(labels.tolist(), scores.tolist(), strict=True):
        name = "" if label is None else str(number) if label_names is None else label_names[number]
        tags.append(name if score is None else f"{name} {value:.2f}".lstrip())
    if len(tags) != len(boxes):
        raise ValueError(f"there are {len(boxes)} boxes, but {len(tags)} labels and scores")
    size = text_size(picture, boxes)
    order = np.argsort(-scores, kind="stable")
    draw_boxes(picture, boxes[order], [class_colour(labels[i]) for i in order], [tags[i] for i in order], size)
    return picture


def text_size(picture: Image.Image, boxes: np.ndarray) -> int:
    """Large enough to read with the whole picture in view, unless that would dwarf the boxes."""
    size = math.sqrt(picture.width * picture.height) / (36 + len(boxes))
    if len(boxes):
        size = min(size, 0.6 * float(np.median(mean_sides(boxes))))
    return max(SMALLEST_TEXT, round(size))


def mean_sides(boxes: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(boxes[:, 2:] - boxes[:, :2]).prod(1))


def to_picture(img: Any) -> Image.Image:
    """A new PIL image from an RGB array or tensor (3, H, W) in 0..255."""
    pixels = _to_array(img)
    if pixels.ndim != 3 or len(pixels) != 3:
        raise ValueError(f"an image to draw on must be RGB with the shape (3, H, W), not {pixels.shape}")
    if pixels.dtype != np.uint8:
        pixels = pixels.clip(0, 255).round().astype(np.uint8)
    if (rows := pixels.transpose(1, 2, 0)).flags.c_contiguous:  # as a decoder leaves them
        return Image.fromarray(rows)
    return Image.merge("RGB", [Image.fromarray(plane) for plane in pixels])


def draw_boxes(
    picture: Image.Image, boxes: np.ndarray, colours: Sequence[Colour], tags: Sequence[str], size: int
) -> None:
    """Outline boxes (N, 4) in place, with tags of this text size. Earlier boxes lie on top, and their tags go first."""
    corners = boxes[:, [1, 0, 3, 2]].reshape(-1, 2, 2)
    xyxy = np.sort(corners, axis=1).clip(0, np.subtract(picture.size, 1)).round().astype(int).reshape(-1, 4).tolist()
    draw = ImageDraw.Draw(picture)
    taken = np.zeros(picture.size, bool)  # indexed by x, then y
    sides = mean_sides(boxes).tolist()
    for (left, top, right, bottom), colour, side in reversed(list(zip(xyxy, colours, sides, strict=True))):
        width = max(1, round(min(size / 7, side / 12)))
        draw.rectangle((left, top, right, bottom), outline=colour, width=width)
        if side < SMALL_BOX * size:
            taken[left : right + 1, top : bottom + 1] = True

    for (left, top, right, bottom), colour, text in zip(xyxy, colours, tags, strict=True):
        if not text:
            continue
        tag = Tag(text, size)
        last_x, last_y = max(0, picture.width - tag.width), picture.height - tag.height
        above, inside, below = ((min(left, last_x), y) for y in (top - tag.height, top, bottom + 1))
        for x, y in above, inside, below, (right + 1, top), (left - tag.width, top):  # or else the tag is left out
            area = taken[x : x + tag.width, y : y + tag.height]
            if 0 <= x <= last_x and 0 <= y <= last_y and not area.any():
                area[:] = True
                tag.draw(draw, x, y, colour)
                break


def class_colour(label: int) -> Colour:
    """A light colour that depends on the label alone. Steps of the golden ratio keep the hues apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + label * 0.618034) % 1, (0.66, 0.45, 0.56)[label % 3], 255)
    return round(red), round(green), round(blue)


def contact_sheet(pictures: Sequence[Image.Image], captions: Sequence[str]) -> Image.Image:
    """Lay pictures out in a grid, each fitted to its cell, above its caption."""
    cells = [fit(picture, CELL_SIDE) for picture in pictures]
    columns = max(1, math.ceil(math.sqrt(len(cells))))
    picture_height = max((cell.height for cell in cells), default=0)
    width, height = CELL_SIDE + CELL_GAP, picture_height + 2 * CAPTION_SIZE + CELL_GAP
    sheet = Image.new("RGB", (columns * width + CELL_GAP, math.ceil(len(cells) / columns) * height + CELL_GAP), WHITE)
    for index, (cell, caption) in enumerate(zip(cells, captions, strict=True)):
        x, y = index % columns * width + CELL_GAP, index // columns * height + CELL_GAP + picture_height
        sheet.paste(cell, (x, y - cell.height))
        while (tag := Tag(caption, CAPTION_SIZE)).width > CELL_SIDE:
            caption = "…" + caption[len(caption) // 10 + 2 :]  # the end of a path says the most
        tag.draw(ImageDraw.Draw(sheet), x, y + 2, WHITE)
    return sheet


def fit(picture: Image.Image, long_side: int) -> Image.Image:
    """A copy of the same shape whose longer side is `long_side`."""
    width, height = (max(1, round(side * long_side / max(picture.size))) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)


def fitted(img: Any, long_side: int) -> np.ndarray:
    """`fit`, from and to an image (3, H, W)."""
    return np.array(fit(to_picture(img), long_side)).transpose(2, 0, 1)


def data_url(picture: Image.Image) -> str:
    """The picture as a JPEG that a web page can hold."""
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=85, subsampling=0)  # subsampling would smear thin coloured lines
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


def _to_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


class Tag:
    """One line of black text on a coloured ground, measured before it is drawn."""

    def __init__(self, text: str, size: int) -> None:
        self.text, self.size, self.margin = printable(text), size, size // 4
        path = _font_path(frozenset(letter for letter in self.text if not letter.isascii()))
        if path is None:  # escapes tell names apart, which a row of empty boxes would not
            self.text, path = self.text.encode("ascii", "backslashreplace").decode(), _font_path(frozenset())
        self.font = _font(path, size)
        self.width = math.ceil(self.font.getlength(self.text)) + 2 * self.margin
        self.height = size + self.margin + 1

    def draw(self, draw: ImageDraw.ImageDraw, x: int, y: int, ground: Colour) -> None:
        draw.rectangle((x, y, x + self.width - 1, y + self.height - 1), ground)
        draw.text((x + self.margin, y + self.size), self.text, "black", self.font, anchor="ls")


_font = lru_cache(maxsize=16)(ImageFont.truetype)


@lru_cache(maxsize=1024)
def _font_path(letters: frozenset[str]) -> str | None:
    """Matplotlib's own DejaVu Sans or, if that lacks some of these letters, an installed font that has them all."""
    from matplotlib import font_manager

    def has_letters(path: str) -> bool:
        try:
            font = font_manager.get_font(path)
        except (OSError, RuntimeError):  # not every installed file is a font that FreeType can scale
            return False
        return font.scalable and all(font.get_char_index(ord(letter)) for letter in {"a", *letters})

    usual = str(font_manager.findfont("DejaVu Sans"))
    return usual if has_letters(usual) else next(filter(has_letters, sorted(font_manager.findSystemFonts())), None)
