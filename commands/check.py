"""`check`: what a data set holds, what is wrong with it, and whether the anchors suit it."""

import json
import os
from typing import Any

from . import data, utils
from .shared.anchors import anchor_notes, fit_anchors
from .shared.console import say
from .shared.contact_sheet import sheet_path, write_sheet
from .shared.datasets import data_paths, readable_indices, require_trainable
from .shared.models import untrained_model
from .shared.recipe import what_will_serve


def run(config: utils.Config) -> dict[str, Any]:
    paths = data_paths(config)
    splits = data.open_splits(paths, config.classes, strict=False)
    sheet = sheet_path(config.out, paths, splits)
    unreadable = data.find_unreadable(splits.train)
    faults = [f"skipped: {why}" for why in unreadable.values()]
    scored = {dataset.split: dataset for dataset in (splits.val, splits.test) if dataset is not None}
    for name, dataset in scored.items():
        faults += [f"{name!r} cannot be scored: {why}" for why in data.find_unreadable(dataset).values()]
    net = untrained_model(config, splits.class_names)
    fit = fit_anchors(net, splits.train, config)
    fit["notes"] = what_will_serve(fit, net, splits.train) + anchor_notes(fit, net)
    fit |= {"scales": net.settings["anchor_scales"], "ratios": net.settings["ratios"]}

    summary = data.inspect_splits(splits) | {"unreadable": faults, "anchors": fit}
    summary["contact_sheet"] = str(sheet)
    print(json.dumps(summary) if config.json else describe(summary))
    require_trainable(splits.train, unreadable)  # only now, so that the report is whole
    write_sheet(sheet, paths, splits.train, readable_indices(splits.train, unreadable))
    say(f"contact sheet: {sheet}")
    if splits.problems:
        raise data.DataError(
            f"{utils.counted(len(splits.problems), 'problem')} in the report would stop train and eval"
        )
    return summary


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
        lines += fit["notes"] or [f"the anchors cover {fit['coverage']:.0%} of the boxes"]
    sizes = utils.counted(summary["images"], "image"), utils.counted(len(summary["classes"]), "class")
    title = f"{summary['format']}: {', '.join(sizes)}"
    return "\n\n".join([title, utils.format_table(rows), "\n".join(map(utils.printable, lines))])
