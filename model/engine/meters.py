"""Running totals that stay on the device, so that counting never makes the step wait."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from .network import Network


class Answered(Protocol):
    @property
    def scores(self) -> Tensor: ...

    @property
    def gt_labels(self) -> Tensor: ...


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

    def follow(self, net: Network) -> None:
        """The model may have moved, or been given another head."""
        if len(self.roi_counts) != net.n_class:
            self.roi_counts = self.roi_counts.new_zeros(net.n_class, net.n_class)
        if self.steps.device != net.device:
            self.to(net.device)

    def add_losses(self, losses: Tensor, finite: Tensor) -> None:
        self.loss_sums.add_(torch.where(finite, losses, 0))
        self.steps.add_(torch.stack([finite, ~finite]))

    def add_answers(self, rpn: Answered, head: Answered) -> None:
        self._add_rpn(rpn.scores, rpn.gt_labels)
        self._add_head(head.scores, head.gt_labels)

    def _add_rpn(self, scores: Tensor, labels: Tensor) -> None:
        # Four sums, since so many anchors would queue up to add to four counters.
        cell = torch.where(labels >= 0, 2 * labels + (scores[..., 1] > scores[..., 0]), -1).view(1, -1)
        self.rpn_counts.view(-1).add_((cell == torch.arange(4, device=cell.device)[:, None]).sum(1))

    def _add_head(self, scores: Tensor, labels: Tensor) -> None:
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
