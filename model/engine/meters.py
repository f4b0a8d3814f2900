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

    def count_answers(self, rpn: Answered, head: Answered) -> tuple[Tensor, Tensor]:
        """One batch's confusion matrices."""
        # Four sums for the RPN, since so many anchors would queue up to add to four counters.
        background, foreground = rpn.scores.unbind(-1)
        cell = torch.where(rpn.gt_labels >= 0, 2 * rpn.gt_labels + (foreground > background), -1).view(1, -1)
        rpn_counts = (cell == torch.arange(4, device=cell.device)[:, None]).sum(1)

        cell = head.gt_labels.clamp(min=0) * len(self.roi_counts) + head.scores.argmax(-1)
        roi_counts = torch.zeros_like(self.roi_counts)
        roi_counts.view(-1).index_add_(0, cell.flatten(), (head.gt_labels >= 0).flatten().long())
        return rpn_counts.view(2, 2), roi_counts

    def add_counts(self, rpn_counts: Tensor, roi_counts: Tensor) -> None:
        self.rpn_counts.add_(rpn_counts)
        self.roi_counts.add_(roi_counts)

    def mean_losses(self) -> list[float]:
        """NaN where no step was taken."""
        return (self.loss_sums / self.steps[0]).tolist()

    def confusion(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rpn_counts.cpu().numpy().copy(), self.roi_counts.cpu().numpy().copy()

    def reset(self) -> None:
        for total in self.buffers():
            total.zero_()
