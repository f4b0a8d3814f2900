"""`report.html`: a run's curves, scores and worst mistakes, in one file that opens offline."""

import base64
import io
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..files import atomic_write
from ..options.config import spelled
from ..scoring.breakdown import scores_by_size
from ..scoring.diagnosis import (
    THRESHOLDS,
    Mistake,
    confusion_matrix,
    sweep_thresholds,
    worst_false_alarms,
    worst_misses,
)
from ..scoring.matching import ImageResult, Matches, match_results
from ..scoring.metrics import class_curves, score_voc
from .drawing import data_url, draw_boxes, fit, to_picture
from .history import MAP, History, Record
from .text import BACKGROUND, format_figure, printable

MISTAKES_SHOWN = 12  # of each kind
MISTAKE_SIDE, MISTAKE_TEXT = 360, 18  # in pixels
MANY_CLASSES = 24  # more than this do not fit on a screen
TRUTH_COLOUR, FOUND_COLOUR = (86, 200, 255), (255, 170, 40)


def write_report(
    path: str | os.PathLike[str],
    *,
    title: str,
    class_names: Sequence[str],
    history: Sequence[Record],
    results: Sequence[ImageResult] | None = None,
    scores: Mapping[str, Any] | None = None,
    read_image: Callable[[int], np.ndarray] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Write the report, with the sections that the arguments allow.

    Args:
        history: the records of `metrics.jsonl`.
        results: an evaluation's detections and ground truth.
        scores: `score_voc` of those results, perhaps with `coco`, `proposal_recall` and `split` added.
        read_image: gives the uint8 image (3, H, W) of `results[index]`. Only the images shown are read.
        settings: the run's options, by name.
    """
    import jinja2

    page: dict[str, Any] = {
        "title": title,
        "scores": scores,
        "recorded": bool(history),
        "charts": _training_charts(history),
    }
    page["settings"] = [spelled({name: value}) for name, value in (settings or {}).items() if value is not None]
    if results is not None:
        page["scores"] = scores or score_voc(results, class_names)
        matches = match_results(results)
        if len(matches.objects):
            page |= _diagnose(matches, class_names)
            page["by_size"] = page["scores"].get("by_size") or scores_by_size(matches)
            if read_image:
                for key, find in (("misses", worst_misses), ("false_alarms", worst_false_alarms)):
                    page[key] = [
                        _illustrate(mistake, read_image(mistake.image), results[mistake.image].path, class_names)
                        for mistake in find(matches, page["best"]["threshold"], MISTAKES_SHOWN)
                    ]

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.globals["many_classes"] = len(class_names) > MANY_CLASSES
    templates.filters.update(figure=format_figure, plain=printable, in_reading_order=_in_reading_order)
    with atomic_write(path) as file:
        file.write(templates.get_template("report_page.html").render(page).encode())


def _in_reading_order(ap: Mapping[str, float | None]) -> list[str]:
    """The class names as given or, where they are too many to take in, from the lowest AP up."""
    return sorted(ap, key=lambda name: (ap[name] is None, ap[name])) if len(ap) > MANY_CLASSES else list(ap)


def _training_charts(history: Sequence[Record]) -> dict[str, str]:
    return {
        title: _chart({name: (line.steps, line.values) for name, line in lines.items()}, "step", points=title == MAP)
        for title, lines in History(history).charts.items()
        if any(len(line.steps) > 1 for line in lines.values())  # lone dots say less than the tiles above them
    }


def _chart(lines: Mapping[str, tuple[Any, Any]], x_label: str, points: bool = False) -> str:
    """Named lines of (x, y) values as the URL of an SVG picture."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(5.6, 2.8))
    axes = figure.add_axes((0.14, 0.17, 0.82, 0.72), xlabel=x_label)
    for name, (x, y) in lines.items():
        axes.plot(x, y, marker="o" if points or len(x) == 1 else "", markersize=4, label=printable(name))
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=x_label == "step"))
    axes.ticklabel_format(axis="y", scilimits=(-4, 4))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    if points or len(lines) > 1:
        legend = axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=4, frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _diagnose(matches: Matches, class_names: Sequence[str]) -> dict[str, Any]:
    """The parts of the page that follow from the verdicts on the detections."""
    sweep = sweep_thresholds(matches)
    figures = {"precision": sweep.precision, "recall": sweep.recall, "F1": sweep.f1}
    best = {name: np.nan_to_num(values[sweep.best]) for name, values in figures.items()}
    recalls = np.linspace(0, 1, 101)
    return {
        "best": {**best, "threshold": THRESHOLDS[sweep.best]},
        "sweep": _chart({name: (THRESHOLDS, 100 * values) for name, values in figures.items()}, "score threshold"),
        "precisions": {
            name: (100 * curve.precision_at(recalls)).round(1).tolist()
            for name, curve in zip(class_names, class_curves(matches, len(class_names)), strict=True)
            if curve
        },
        "confusion": _confusion_table(confusion_matrix(matches, THRESHOLDS[sweep.best], len(class_names)), class_names),
    }


def _confusion_table(counts: np.ndarray, class_names: Sequence[str]) -> dict[str, Any]:
    """The matrix at a size that can be read: of many classes, those least mixed up with others are merged."""
    names = [BACKGROUND, *class_names]
    if len(class_names) > MANY_CLASSES:
        mixed = (counts - np.diag(counts.diagonal()))[1:, 1:]
        shown = np.sort(np.argsort(-mixed.sum(0) - mixed.sum(1), kind="stable")[: MANY_CLASSES - 1])
        names = [BACKGROUND, *(class_names[label] for label in shown), f"({len(class_names) - len(shown)} others)"]
        group = np.full(len(counts), len(names) - 1)
        group[0], group[shown + 1] = 0, np.arange(len(shown)) + 1
        merged = np.zeros((len(names), len(names)), int)
        np.add.at(merged, (group[:, None], group), counts)
        counts = merged
    shares = (counts / counts.sum(1, keepdims=True).clip(min=1)).round(2)
    return {"names": names, "counts": counts.tolist(), "shares": shares.tolist()}


def _illustrate(mistake: Mistake, image: np.ndarray, path: str | Path, class_names: Sequence[str]) -> dict[str, str]:
    """A close-up of a mistake with its surroundings, and its caption."""
    found, truth = mistake.found, mistake.truth
    colours = [FOUND_COLOUR] * len(found) + [TRUTH_COLOUR] * len(truth)
    tags = [f"{class_names[label]} {score:.2f}" for label, score in zip(found.label, mistake.score, strict=True)]
    tags += [class_names[label] for label in truth.label]
    corners, size = np.concatenate([found.bbox, truth.bbox]).reshape(-1, 2), np.array(image.shape[1:])
    low, high = corners.min(0), corners.max(0)
    extent = np.minimum(size, max(96, round(1.6 * (high - low).max())))
    top, left = ((low + high - extent) / 2).clip(0, size - extent).astype(int)
    picture = fit(to_picture(image[:, top : top + extent[0], left : left + extent[1]]), MISTAKE_SIDE)
    draw_boxes(
        picture, (corners - (top, left)).reshape(-1, 4) * MISTAKE_SIDE / extent.max(), colours, tags, MISTAKE_TEXT
    )
    return {"picture": data_url(picture), "reason": mistake.reason, "file": Path(path).name}
