"""From the head's opinion of every region to the final boxes (Fast R-CNN, section 3).

Each region yields a box and a score for every class. Several regions find the same object, so NMS thins them, in
each class on its own: a rider and a horse may share most of a box.
"""

import math

import torch
from torch import Tensor

from . import ops
from .boxes import clip, denormalise_loc, loc2bbox, sides
from .padding import is_real, take


def decode_detections(
    rois: Tensor,
    locs: Tensor,
    logits: Tensor,
    sizes: Tensor,
    *,
    score_thresh: float,
    nms_thresh: float,
    min_side: float = 0,
    max_detections: int | None = None,
) -> Tensor:
    """(N, R, 4) regions, (N, R, L + 1, 4) offsets and (N, R, L + 1) logits to (N, D, 6) detections, best first.

    A row is a box inside the image of `sizes` (N, 2), a label and a score. Rows of score 0 are padding.
    """
    n, n_roi, n_fg_class = logits.shape[0], logits.shape[1], logits.shape[2] - 1

    # Leave out the background, and put the classes before the regions.
    scores = logits.softmax(-1)[:, :, 1:].transpose(1, 2)  # (N, L, R)
    locs = locs[:, :, 1:].transpose(1, 2)  # (N, L, R, 4)
    boxes = loc2bbox(rois[:, None], denormalise_loc(locs))
    boxes = clip(boxes.flatten(1, 2), sizes).reshape(n, n_fg_class, n_roi, 4)
    wanted = (scores > score_thresh) & is_real(rois)[:, None] & (sides(boxes) >= min_side).all(-1)
    scores = torch.where(wanted, scores, 0)

    # Each class of each image is one row of the batch that NMS sees.
    boxes, scores = ops.top_boxes(boxes.flatten(0, 1), scores.flatten(0, 1), n_roi)  # (N * L, R, 4), (N * L, R)
    keep = ops.nms(boxes, scores > 0, nms_thresh, n_roi)
    boxes = take(boxes, keep).view(n, -1, 4)  # (N, L * R, 4)
    scores = take(scores, keep).view(n, -1)

    # A region's scores add up to 1, so only so many of them can pass the threshold.
    most = n_roi * min(n_fg_class, math.ceil(1 / max(score_thresh, 1e-9)))
    scores, best = ops.top_scores(scores, min(most, max_detections or most))  # (N, D)
    labels = best // n_roi
    return torch.cat([take(boxes, best), labels[..., None].float(), scores[..., None]], -1)
