"""Anchors that suit the training boxes: judging the model's own, fitting others, and saying what was done."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import data, model, utils
from .datasets import Objects, resized_sizes

POOR_COVERAGE = 0.75  # the paper's anchors cover 83% of VOC2007, and so stay
LEAST_GAIN = 0.1


def fit_anchors(net: model.FasterRCNN, dataset: data.Dataset, config: utils.Config) -> dict[str, Any]:
    """Refit the settings that the user did not name, if the model's own cover the boxes poorly. Gives a summary."""
    boxes = boxes_as_seen(net, dataset)
    if not len(boxes.bbox):
        return {"coverage": None}
    own = model.anchor_fit.coverage(net, boxes)
    sides = model.boxes.area(boxes.bbox).sqrt().numpy()
    summary: dict[str, Any] = {
        "coverage": own,
        "box_sides": np.percentile(sides, [5, 50, 95]).round().astype(int).tolist(),
    }
    takes_any_gain = config.recipe == "auto" and not config.load_path  # a trained RPN is used to its own
    if own >= POOR_COVERAGE and not takes_any_gain:
        return summary

    named = [name for name in model.anchor_fit.SETTINGS if getattr(config, name) is not None]
    best = model.anchor_fit.fitted(net, boxes, [name for name in model.anchor_fit.SETTINGS if name not in named])
    gain = model.anchor_fit.coverage(net, boxes, best) - own
    if gain >= LEAST_GAIN or (takes_any_gain and gain > 0):
        model.anchor_fit.use_anchors(net, best)
        summary |= {"coverage": own + gain, "coverage_before_fitting": own}
    if summary["coverage"] < POOR_COVERAGE:
        best = model.anchor_fit.fitted(net, boxes, model.anchor_fit.SETTINGS) if named else best
        summary |= {"best_coverage": model.anchor_fit.coverage(net, boxes, best)}
        summary |= {"suggested_scales": best["anchor_scales"], "suggested_ratios": best["ratios"]}
    return summary


def boxes_as_seen(net: model.FasterRCNN, dataset: data.Dataset) -> model.anchor_fit.Boxes:
    objects = Objects.of(dataset)
    sizes = (dataset.sizes if net.tile else resized_sizes(net, dataset))[objects.image]
    scale = sizes / dataset.sizes[objects.image]
    columns = objects.bbox * np.tile(scale, 2), sizes, scale.max(1), objects.weight
    return model.anchor_fit.Boxes(*(torch.tensor(column, dtype=torch.float32) for column in columns))


def cannot_be_served(fit: dict[str, Any]) -> bool:
    return fit.get("best_coverage", 1) < POOR_COVERAGE


def anchor_notes(fit: dict[str, Any], net: model.FasterRCNN) -> list[str]:
    notes = []
    if "coverage_before_fitting" in fit:
        flags = as_flags(net.architecture["anchor_scales"], net.architecture["ratios"])
        before, now = fit["coverage_before_fitting"], fit["coverage"]
        notes.append(f"fitted the anchors, which covered {before:.0%} of the boxes: {flags} cover {now:.0%}")
    if "best_coverage" in fit and not cannot_be_served(fit):
        notes.append(
            f"the anchors cover only {fit['coverage']:.0%} of the boxes; "
            f"{as_flags(fit['suggested_scales'], fit['suggested_ratios'])} would cover {fit['best_coverage']:.0%}"
        )
    return notes


def as_flags(scales: Sequence[float], ratios: Sequence[float]) -> str:
    return utils.spelled({"anchor_scales": scales, "ratios": ratios})
