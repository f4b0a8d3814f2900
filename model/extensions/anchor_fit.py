"""Whether a model's anchors suit a data set's boxes, and which would."""

from typing import Any

import torch
from torch import Tensor

from ..boxes import bbox_iou, sides

COVERED_IOU = 0.5


def anchor_fit(rpn: Any, box_sides: Tensor) -> dict[str, Any]:
    """From (B, 2) heights and widths after resizing: the share that a centred anchor covers, and better settings."""
    if not len(box_sides):
        return {"coverage": None}
    anchors, boxes = (
        torch.cat([-half, half], 1) for half in (sides(rpn.anchor_base.to(box_sides)).view(-1, 2) / 2, box_sides / 2)
    )
    best = torch.cat([bbox_iou(part, anchors).amax(1) for part in boxes.split(10_000)])
    side, ratio = box_sides.prod(1).sqrt().sort().values, (box_sides[:, 0] / box_sides[:, 1]).sort().values
    small, middle, large = (int(share * len(side)) for share in (0.05, 0.5, 0.95))
    if rpn.anchor_base.dim() == 3:  # a pyramid supplies the larger sizes itself
        scales = [min(side[small] / rpn.feat_stride, 8)]
    else:
        scales = [value / rpn.feat_stride for value in (side[small], (side[small] * side[large]).sqrt(), side[large])]
    return {
        "coverage": (best >= COVERED_IOU).float().mean().item(),
        "box_sides": [round(side[index].item()) for index in (small, middle, large)],
        "anchor_sides": sorted({round(value) for value in sides(anchors).prod(1).sqrt().tolist()}),
        "suggested_scales": two_figures(scales),
        "suggested_ratios": two_figures([ratio[small], ratio[middle], ratio[large]]),
    }


def two_figures(values: list[Any]) -> list[float]:
    return sorted({float(f"{float(value):.2g}") for value in values})
