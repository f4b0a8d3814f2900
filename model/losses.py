"""The four losses: the RPN and the head are each asked "what is it?" and "where is it?" (section 3.1.2, equation 1).

Their sum is minimised in one backward pass, through both and into the extractor that they share: the paper's
approximate joint training (section 3.2). Label -1 is outside the sample, and 0 is background.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Answers(NamedTuple):
    """What the RPN or the head said of S boxes, and what it should have said."""

    locs: Tensor  # (N, S, 4)
    scores: Tensor  # (N, S, classes), logits
    gt_locs: Tensor  # (N, S, 4)
    gt_labels: Tensor  # (N, S)


class LossTuple(NamedTuple):
    rpn_loc_loss: Tensor
    rpn_cls_loss: Tensor
    roi_loc_loss: Tensor
    roi_cls_loss: Tensor
    total_loss: Tensor


def four_losses(rpn: Answers, head: Answers, rpn_sigma: float, roi_sigma: float) -> LossTuple:
    losses = (
        localisation_loss(rpn.locs, rpn.gt_locs, rpn.gt_labels, rpn_sigma),
        classification_loss(rpn.scores, rpn.gt_labels),
        localisation_loss(head.locs, head.gt_locs, head.gt_labels, roi_sigma),
        classification_loss(head.scores, head.gt_labels),
    )
    return LossTuple(*losses, total_loss=torch.stack(losses).sum())


def classification_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of (N, S, classes) logits against (N, S) labels."""
    sampled = labels >= 0
    log_probability = torch.where(sampled[..., None], scores, 0).log_softmax(-1)
    losses = -log_probability.gather(2, labels.clamp(min=0)[..., None])[..., 0]
    return mean_over_sample(torch.where(sampled, losses, 0), labels)


def localisation_loss(locs: Tensor, targets: Tensor, labels: Tensor, sigma: float) -> Tensor:
    """Smooth L1 of the positives' (N, S, 4) offsets: quadratic below 1 / sigma², and linear above."""
    # Selecting, where multiplying by 0 would let a NaN through.
    error = torch.where((labels > 0)[..., None], locs - targets, 0)
    losses = F.smooth_l1_loss(error, torch.zeros_like(error), beta=1 / sigma**2, reduction="none")
    return mean_over_sample(losses.flatten(1), labels)


def mean_over_sample(losses: Tensor, labels: Tensor) -> Tensor:
    """Divide each image's sum by the size of its whole sample, then average the images."""
    return (losses.sum(1) / (labels >= 0).sum(1).clamp(min=1)).mean()
