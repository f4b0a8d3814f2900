"""`check`'s sheet of annotated pictures, which must neither replace an image of the data nor become one."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import PngImagePlugin

from .. import data, utils
from .outputs import require_replaceable

MARK = "frcnn contact sheet "
SHEET_IMAGES = 16


def sheet_path(out: str | None, paths: Sequence[str], splits: data.Splits) -> Path:
    if out is None:
        names = (
            f"{name}{data.DRAWN_SUFFIX}" if "-" in name else data.CONTACT_SHEET
            for name in utils.numbered("contact_sheet")
        )
        sheet = next(file for file in map(Path, names) if not file.exists() or carries(file, mark_of(paths)))
    else:
        sheet = Path(out) if Path(out).suffix.lower() in (".jpg", ".jpeg", ".png") else Path(out, data.CONTACT_SHEET)
    passed_over = sheet.name == data.CONTACT_SHEET or sheet.name.endswith(data.DRAWN_SUFFIX)
    require_replaceable([sheet], lambda file: passed_over or carries(file, MARK))
    if not passed_over and any(sheet.parent.resolve().is_relative_to(folder) for folder in folders_of(paths, splits)):
        raise utils.UsageError(f"{sheet}: would become an image of the data; name it {sheet.stem}{data.DRAWN_SUFFIX}")
    return sheet


def folders_of(paths: Sequence[str], splits: data.Splits) -> set[Path]:
    folders = {path if path.is_dir() else path.parent for path in map(Path, paths)}
    folders |= {image.parent for dataset in splits.by_name.values() for image in dataset.paths}
    return {folder.resolve() for folder in folders}


def mark_of(paths: Sequence[str]) -> str:
    """The comment in a sheet's file, which tells whose it is without giving the paths away."""
    return MARK + hashlib.sha256(os.fsencode(",".join(paths))).hexdigest()[:16]


def carries(file: Path, mark: str) -> bool:
    if not file.is_file():
        return False
    with open(file, "rb") as stream:
        return mark.encode() in stream.read(1024)


def write_sheet(path: Path, paths: Sequence[str], dataset: data.Dataset, indices: np.ndarray) -> None:
    pictures, captions = [], []
    for index in np.unique(indices[np.linspace(0, len(indices) - 1, SHEET_IMAGES).astype(int)]).tolist():
        found = dataset.annotation(index)
        size = np.ceil(np.multiply(found.size, utils.CELL_SIDE / max(found.size))).astype(int).tolist()
        image = utils.fitted(dataset.read(index, size), utils.CELL_SIDE)  # first, or the lines would shrink too
        bbox = data.resized_boxes(found.bbox, found.size, image.shape[1:])
        pictures.append(utils.vis_bbox(image, bbox, found.label, label_names=dataset.class_names))
        captions.append(found.path.name)
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", mark_of(paths))
    with utils.atomic_write(path) as file:
        kind = "PNG" if path.suffix.lower() == ".png" else "JPEG"
        utils.contact_sheet(pictures, captions).save(file, kind, quality=90, comment=mark_of(paths), pnginfo=text)
