"""The two losses that the RPN and the head each have. Label -1 is outside the sample, and 0 is background."""

import torch
import torch.nn.functional as F
from torch import Tensor


def classification_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of (N, S, classes) logits against (N, S) labels."""
    sampled = labels >= 0
    log_probability = torch.where(sampled[..., None], scores, 0).log_softmax(-1)
    losses = -log_probability.gather(2, labels.clamp(min=0)[..., None])[..., 0]
    return mean_over_sample(torch.where(sampled, losses, 0), labels)


def localisation_loss(locs: Tensor, targets: Tensor, labels: Tensor, sigma: float) -> Tensor:
    """Smooth L1 of the positives' (N, S, 4) offsets."""
    # Selecting, where multiplying by 0 would let a NaN through.
    error = torch.where((labels > 0)[..., None], locs - targets, 0)
    losses = F.smooth_l1_loss(error, torch.zeros_like(error), beta=1 / sigma**2, reduction="none")
    return mean_over_sample(losses.flatten(1), labels)


def mean_over_sample(losses: Tensor, labels: Tensor) -> Tensor:
    """Divide each image's sum by the size of its whole sample, then average the images."""
    return (losses.sum(1) / (labels >= 0).sum(1).clamp(min=1)).mean()
