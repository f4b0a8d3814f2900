"""Whether a model's anchors suit a data set's boxes, and which would.

An anchor of the right shape is no use between two cells of the map, so each is judged where it really lies.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..anchors import generate_anchor_base
from ..boxes import area, centre, sides
from .pyramid import PyramidRPN, pyramid_anchors

COVERED_IOU = 0.5
MOST_BOXES = 1000  # that a search looks at
FACTORS = (4, 2, 1.4, 1.2, 1.1)  # by which it tries to move a scale or a ratio, up and down
SETTINGS = ("anchor_scales", "ratios")
Anchors = dict[str, Sequence[float]]  # by setting


class Boxes(NamedTuple):
    """B objects as the network sees them, after resizing."""

    bbox: Tensor  # (B, 4)
    sizes: Tensor  # (B, 2): of their images
    scale: Tensor  # (B,): by which those were resized
    weight: Tensor  # (B,): each class has the same in all, as it has in mAP


def coverage(net: Any, boxes: Boxes, anchors: Anchors | None = None) -> float:
    """The share of the boxes that some anchor overlaps well: one of `anchors`, or else of the model's own."""
    base = net.rpn.anchor_base.to(boxes.bbox) if anchors is None else anchor_base(net, anchors)
    return mean(best_overlaps(net, boxes, base) >= COVERED_IOU, boxes)


def fitted(net: Any, boxes: Boxes, names: Sequence[str]) -> Anchors:
    """As many anchors as the model has, with the settings in `names` moved for as long as that helps."""
    drawn = torch.multinomial(boxes.weight, MOST_BOXES, True, generator=torch.Generator().manual_seed(0))
    sample = Boxes(boxes.bbox[drawn], boxes.sizes[drawn], boxes.scale[drawn], torch.ones(MOST_BOXES))

    def merit(anchors: Anchors) -> float:
        iou = best_overlaps(net, sample, anchor_base(net, anchors))
        return mean(iou + (iou >= COVERED_IOU), sample)

    best = {name: net.architecture[name] for name in SETTINGS}
    most = merit(best)
    for factor in FACTORS:
        while True:
            moves = [best | {name: values} for name in names for values in neighbours(best[name], factor)]
            merits = [merit(move) for move in moves]
            if max(merits, default=0) <= most + 1e-3:
                break
            most, best = max(merits), moves[merits.index(max(merits))]
    return best


def use_anchors(net: Any, anchors: Anchors) -> None:
    """Give a model others of the same number, and keep its weights."""
    net.rpn.anchor_base = anchor_base(net, anchors).to(net.rpn.anchor_base)
    net.architecture |= anchors


def neighbours(values: Sequence[float], factor: float) -> list[list[float]]:
    """The values with one of them, or all, moved up or down. Each has two figures, and no two are equal."""
    moved = [
        sorted({float(f"{value * (step if which in (index, None) else 1):.2g}") for index, value in enumerate(values)})
        for which in (None, *range(len(values)))
        for step in (factor, 1 / factor)
    ]
    return [option for option in moved if len(option) == len(values)]


def anchor_base(net: Any, anchors: Anchors) -> Tensor:
    if isinstance(net.rpn, PyramidRPN):
        return pyramid_anchors(net.extractor.strides, anchors["ratios"], anchors["anchor_scales"])
    return generate_anchor_base(net.rpn.feat_stride, anchors["ratios"], anchors["anchor_scales"])


def best_overlaps(net: Any, boxes: Boxes, base: Tensor) -> Tensor:
    """(B,): each box's best IoU with an anchor that training would use."""
    base = base.view(-1, *base.shape[-2:])  # (maps, K, 4)
    strides = net.rpn.feat_stride * 2.0 ** torch.arange(len(base))
    stride, base = strides.repeat_interleave(base.shape[1])[:, None], base.flatten(0, 1)  # (A, 1), (A, 4)
    bbox, sizes = boxes.bbox[:, None], boxes.sizes[:, None]

    first, last = torch.zeros_like(stride), (sizes / stride).ceil() - 1  # the cells that an anchor may lie at
    if net.target_creators()[0].inside_only:
        first, last = (-base[:, :2] / stride).ceil().clamp(min=0), ((sizes - base[:, 2:]) / stride).floor()
    shift = ((centre(bbox) - centre(base)) / stride).round().clamp(first, last) * stride  # (B, A, 2): to the nearest
    shared = torch.minimum(bbox[..., 2:], base[:, 2:] + shift) - torch.maximum(bbox[..., :2], base[:, :2] + shift)
    shared = (shared.clamp(min=0) * (first <= last)).prod(-1)
    iou = (shared / (area(bbox) + area(base) - shared)).amax(1)

    # Proposals below a certain side are dropped, which bounds how well any can overlap a smaller box.
    least_side = net.rpn.proposal_layer.min_size * boxes.scale[:, None]
    return torch.minimum(iou, (sides(boxes.bbox) / least_side).clamp(max=1).prod(1))


def mean(values: Tensor, boxes: Boxes) -> float:
    return float((values * boxes.weight).sum() / boxes.weight.sum())
