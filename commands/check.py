"""`check`: what a data set holds, what is wrong with it, and whether the anchors suit it."""

import json
import os
from dataclasses import replace
from typing import Any

from . import data, model, utils
from .shared.console import say
from .shared.contact_sheet import sheet_path, write_sheet
from .shared.datasets import anchor_advice, anchor_fit, commas, data_paths, readable_indices, require_trainable
from .shared.models import new_model


def run(config: utils.Config) -> None:
    paths = data_paths(config)
    splits = data.open_splits(paths, config.classes, strict=False)
    sheet = sheet_path(config.out, paths, splits)
    unreadable = data.find_unreadable(splits.train)
    faults = [f"skipped: {why}" for why in unreadable.values()]
    scored = {dataset.split: dataset for dataset in (splits.val, splits.test) if dataset is not None}
    for name, dataset in scored.items():
        faults += [f"{name!r} cannot be scored: {why}" for why in data.find_unreadable(dataset).values()]
    with model.io.weights_to_be_replaced(True):  # the anchors and the resizing are all that is needed
        net = new_model(replace(config, pretrained=False), splits.class_names or ["object"])

    summary = data.inspect_splits(splits) | {"unreadable": faults, "anchors": anchor_fit(net, splits.train)}
    print(json.dumps(summary | {"contact_sheet": str(sheet)}) if config.json else describe(summary))
    require_trainable(splits.train, unreadable)  # only now, so that the report is whole
    write_sheet(sheet, paths, splits.train, readable_indices(splits.train, unreadable))
    say(f"contact sheet: {sheet}")
    if splits.problems:
        raise data.DataError(
            f"{utils.counted(len(splits.problems), 'problem')} in the report would stop train and eval"
        )


def describe(summary: dict[str, Any]) -> str:
    counts = summary["splits"].values()
    rows = [("", *summary["splits"])]
    rows += [
        (f"({kind})", *(f"{c[kind]:,}" for c in counts)) for kind in ("images", "background", "difficult", "crowd")
    ]
    rows += [(name, *(f"{c['classes'][name]:,}" for c in counts)) for name in summary["classes"]]
    validation = f", validates on {summary['val']!r}" if summary["val"] else ""
    lines = [f"training uses {summary['train']!r}{validation} and scores {summary['test']!r}"]
    lines += summary["notes"]
    lines += data.abridge(
        [utils.printable(fault) for fault in summary["problems"] + summary["unreadable"]], "\n"
    ).splitlines()
    for shared in summary["shared"]:
        files = [*map(os.path.basename, shared["same_file"])]
        files += [" = ".join(map(os.path.basename, pair)) for pair in shared["same_bytes"]]
        lines.append(
            f"{' and '.join(shared['splits'])} share {utils.counted(len(files), 'image')}: {data.abridge(files)}"
        )
    if (fit := summary["anchors"])["coverage"] is not None:
        lines.append("box sides after resizing: 5% are under {}, half under {}, 95% under {}".format(*fit["box_sides"]))
        lines.append(f"anchor sides: {commas(fit['anchor_sides'])}")
        lines += anchor_advice(fit) or [f"the anchors cover {fit['coverage']:.0%} of the boxes"]
    sizes = utils.counted(summary["images"], "image"), utils.counted(len(summary["classes"]), "class")
    title = f"{summary['format']}: {', '.join(sizes)}"
    return "\n\n".join([title, utils.format_table(rows), "\n".join(map(utils.printable, lines))])
