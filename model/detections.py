"""From the head's opinion of every region to the final boxes."""

import math

import torch
from torch import Tensor

from . import ops
from .boxes import clip, denormalise_loc, is_real, loc2bbox, sides, take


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
    n, r, n_fg_class = logits.shape[0], logits.shape[1], logits.shape[2] - 1
    boxes = loc2bbox(rois[:, None], denormalise_loc(locs[:, :, 1:].transpose(1, 2)))
    boxes = clip(boxes.flatten(1, 2), sizes).reshape(n, n_fg_class, r, 4)
    scores = logits.softmax(-1)[..., 1:].transpose(1, 2)
    wanted = (scores > score_thresh) & is_real(rois)[:, None] & (sides(boxes) >= min_side).all(-1)

    # Each class of each image is one row of the batch that NMS sees.
    boxes, scores = ops.top_boxes(boxes.flatten(0, 1), torch.where(wanted, scores, 0).flatten(0, 1), r)
    keep = ops.nms(boxes, scores > 0, nms_thresh, r)
    boxes, scores = take(boxes, keep).view(n, -1, 4), take(scores, keep).view(n, -1)

    # A region's scores add up to 1, so only so many of them can pass the threshold.
    most = r * min(n_fg_class, math.ceil(1 / max(score_thresh, 1e-9)))
    scores, best = ops.top_scores(scores, min(most, max_detections or most))
    return torch.cat([take(boxes, best), (best // r)[..., None].float(), scores[..., None]], -1)
