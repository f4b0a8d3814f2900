"""`check`: what a data set holds, what is wrong with it, and whether the anchors suit it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import data, utils
from .shared.console import say
from .shared.datasets import anchor_advice, anchor_fit, commas, data_paths, usable_images
from .shared.models import new_model

SHEET_IMAGES, SHEET_SIDE = 16, 480


def run(config: utils.Config) -> None:
    splits = data.open_splits(data_paths(config), config.classes)
    indices, skipped = usable_images(splits.train)
    scored = {dataset.split: dataset for dataset in (splits.val, splits.test) if dataset is not None}
    skipped += [
        f"{name!r} cannot be scored: {why}" for name in scored for why in data.find_unreadable(scored[name]).values()
    ]
    with torch.device("meta"):  # the anchors and the resizing are all that is needed
        net = new_model(replace(config, pretrained=False), splits.class_names)

    sheet = Path(config.out or "contact_sheet.jpg")
    sheet = sheet if sheet.suffix.lower() in (".jpg", ".jpeg", ".png") else sheet / "contact_sheet.jpg"
    summary = data.inspect_splits(splits) | {"unreadable": skipped, "anchors": anchor_fit(net, splits.train)}
    print(json.dumps(summary | {"contact_sheet": str(sheet)}) if config.json else describe(summary))
    write_contact_sheet(splits.train, indices, sheet)
    say(f"contact sheet: {sheet}")


def describe(summary: dict[str, Any]) -> str:
    counts = summary["splits"].values()
    rows = [("", *summary["splits"])]
    rows += [
        (f"({kind})", *(f"{c[kind]:,}" for c in counts)) for kind in ("images", "background", "difficult", "crowd")
    ]
    rows += [(name, *(f"{c['classes'][name]:,}" for c in counts)) for name in summary["classes"]]
    validation = f", validates on {summary['val']!r}" if summary["val"] else ""
    lines = [f"training uses {summary['train']!r}{validation} and scores {summary['test']!r}"]
    lines += [*summary["notes"], *summary["unreadable"]]
    for shared in summary["shared"]:
        files = [*shared["same_file"], *(" = ".join(pair) for pair in shared["same_bytes"])]
        lines.append(f"{len(files)} images are in both {' and '.join(shared['splits'])}: {', '.join(files[:20])}")
    if (fit := summary["anchors"])["coverage"] is not None:
        lines.append("box sides after resizing: 5% are under {}, half under {}, 95% under {}".format(*fit["box_sides"]))
        lines.append(f"anchor sides: {commas(fit['anchor_sides'])}")
        lines += anchor_advice(fit) or [f"the anchors cover {fit['coverage']:.0%} of the boxes"]
    title = f"{summary['format']}: {summary['images']:,} images, {len(summary['classes'])} classes"
    return "\n\n".join([title, utils.format_table(rows), "\n".join(map(utils.printable, lines))])


def write_contact_sheet(dataset: data.Dataset, indices: np.ndarray, path: Path) -> None:
    chosen = np.unique(indices[np.linspace(0, len(indices) - 1, SHEET_IMAGES).astype(int)]).tolist()
    pictures = []
    for index in chosen:
        found, image = dataset.annotation(index), dataset.read(index, (SHEET_SIDE, SHEET_SIDE))
        bbox = found.bbox * np.tile(np.divide(image.shape[1:], found.size), 2)
        pictures.append(utils.vis_bbox(image, bbox, found.label, label_names=dataset.class_names))
    with utils.atomic_write(path) as file:
        sheet = utils.contact_sheet(pictures, [dataset.annotation(index).path.name for index in chosen])
        sheet.save(file, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=90)
