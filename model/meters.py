"""Running totals that stay on the device, so that counting never makes the step wait."""

import numpy as np
import torch
from torch import Tensor, nn


class Meters(nn.Module):
    """Sums of the losses, and the RPN's and the head's confusion matrices (rows true, columns predicted)."""

    loss_sums: Tensor
    steps: Tensor  # taken, skipped
    rpn_counts: Tensor
    roi_counts: Tensor

    def __init__(self, n_losses: int, n_class: int):
        super().__init__()
        self.register_buffer("loss_sums", torch.zeros(n_losses))
        self.register_buffer("steps", torch.zeros(2, dtype=torch.int64))
        self.register_buffer("rpn_counts", torch.zeros(2, 2, dtype=torch.int64))
        self.register_buffer("roi_counts", torch.zeros(n_class, n_class, dtype=torch.int64))

    def add_losses(self, losses: Tensor, finite: Tensor) -> None:
        self.loss_sums.add_(torch.where(finite, losses, 0))
        self.steps.add_(torch.stack([finite, ~finite]))

    def add_rpn(self, scores: Tensor, labels: Tensor) -> None:
        # Four sums, since so many anchors would queue up to add to four counters.
        cell = torch.where(labels >= 0, 2 * labels + (scores[..., 1] > scores[..., 0]), -1).view(1, -1)
        self.rpn_counts.view(-1).add_((cell == torch.arange(4, device=cell.device)[:, None]).sum(1))

    def add_head(self, scores: Tensor, labels: Tensor) -> None:
        cell = labels.clamp(min=0) * len(self.roi_counts) + scores.argmax(-1)
        self.roi_counts.view(-1).index_add_(0, cell.flatten(), (labels >= 0).flatten().long())

    def mean_losses(self) -> list[float]:
        """NaN where no step was taken."""
        return (self.loss_sums / self.steps[0]).tolist()

    def confusion(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rpn_counts.cpu().numpy().copy(), self.roi_counts.cpu().numpy().copy()

    def reset(self) -> None:
        for total in self.buffers():
            total.zero_()
