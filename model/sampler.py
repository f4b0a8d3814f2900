"""Step two of making targets: which of the assigned candidates the loss looks at."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from .assigner import AssignResult
from .batch import add_batch_dim, pad_rows
from .boxes import take

Classifier = Callable[[Tensor], Tensor]  # (N, A, 4) boxes to the head's (N, A, L + 1) logits


@dataclass(frozen=True)
class SampledBatch:
    """A sample of fixed size (N, S): the positives, then the negatives, then padding."""

    inds: Tensor  # into the candidates; -1 pads
    positive: Tensor
    bboxes: Tensor  # (N, S, 4)
    gt_inds: Tensor  # into the ground truths; -1 unless positive
    gt_bboxes: Tensor  # (N, S, 4)
    gt_labels: Tensor | None  # -1 unless positive


@dataclass(frozen=True)
class SamplingResult:
    """One image's sample. The indices are sorted, and count any added ground truths in front of the candidates."""

    pos_inds: Tensor
    neg_inds: Tensor
    pos_bboxes: Tensor
    neg_bboxes: Tensor
    pos_is_gt: Tensor
    pos_assigned_gt_inds: Tensor
    pos_gt_bboxes: Tensor
    pos_gt_labels: Tensor | None
    num_gts: int

    @property
    def bboxes(self) -> Tensor:
        return torch.cat([self.pos_bboxes, self.neg_bboxes])


class BaseSampler(ABC):
    """Owns the quotas. A subclass only ranks the candidates, and the highest priorities are drawn.

    At most `num * pos_fraction` are positive. Negatives fill up to `num`, and with `neg_pos_ub >= 0`
    number at most that many for each positive.
    """

    def __init__(self, num: int, pos_fraction: float, neg_pos_ub: float = -1, add_gt_as_proposals: bool = True):
        if num < 1 or not 0 <= pos_fraction <= 1:
            raise ValueError(f"a sampler needs num >= 1 and pos_fraction in 0..1, not {num} and {pos_fraction}")
        self.num = num
        self.pos_fraction = pos_fraction
        self.neg_pos_ub = neg_pos_ub
        self.add_gt_as_proposals = add_gt_as_proposals

    @abstractmethod
    def _sample_pos(self, assign_result: AssignResult) -> Tensor:
        """An (N, A) priority for each candidate; only those of the positives are read."""

    @abstractmethod
    def _sample_neg(self, assign_result: AssignResult) -> Tensor:
        """An (N, A) priority for each candidate; only those of the negatives are read."""

    def quotas(self, assign_result: AssignResult) -> tuple[Tensor, Tensor]:
        """How many positives and negatives each image gives, both (N, 1)."""
        n_pos = (assign_result.gt_inds > 0).sum(1, keepdim=True).clamp(max=int(self.num * self.pos_fraction))
        n_neg = torch.minimum((assign_result.gt_inds == 0).sum(1, keepdim=True), self.num - n_pos)
        if self.neg_pos_ub >= 0:
            n_neg = torch.minimum(n_neg, (self.neg_pos_ub * n_pos.clamp(min=1).double()).long())
        return n_pos, n_neg

    def sample_batch(
        self,
        assign_result: AssignResult,
        bboxes: Tensor,
        gt_bboxes: Tensor,
        gt_labels: Tensor | None = None,
        classify: Classifier | None = None,
    ) -> SampledBatch:
        """Draw from (N, A, 4) candidates without the host learning how many there are of each kind."""
        if self.add_gt_as_proposals:
            if gt_labels is None and assign_result.labels is not None and gt_bboxes.shape[1]:
                raise ValueError("gt_labels must be given when labelled ground truths join the candidates")
            assign_result = assign_result.with_gts_in_front(gt_bboxes, gt_labels)
            bboxes = torch.cat([gt_bboxes, bboxes], 1)
        if classify is not None and (labels := assign_result.labels) is not None:
            loss = cache(lambda: F.cross_entropy(classify(bboxes).transpose(1, 2), labels + 1, reduction="none"))
            assign_result = replace(assign_result, loss=loss)

        size = min(self.num, assign_result.num_preds)
        n_pos, n_neg = self.quotas(assign_result)
        pos = highest(self._sample_pos(assign_result), assign_result.gt_inds > 0, size)
        neg = highest(self._sample_neg(assign_result), assign_result.gt_inds == 0, size)
        slot = torch.arange(size, device=bboxes.device)
        positive = slot < n_pos
        inds = torch.where(slot < n_pos + n_neg, torch.where(positive, pos, take(neg, slot - n_pos)), -1)

        gt_inds = take(assign_result.gt_inds, inds) - 1
        gt_labels = None if assign_result.labels is None else take(assign_result.labels + 1, inds) - 1
        matched = take(pad_rows(gt_bboxes, 1), gt_inds)
        return SampledBatch(inds, positive, take(bboxes, inds), gt_inds, matched, gt_labels)

    def sample(
        self,
        assign_result: AssignResult,
        bboxes: Tensor,
        gt_bboxes: Tensor,
        gt_labels: Tensor | None = None,
        classify: Classifier | None = None,
    ) -> SamplingResult:
        """Draw from one image's (A, 4) candidates, and strip the padding."""
        bboxes, gt_bboxes, gt_labels = add_batch_dim(bboxes, gt_bboxes.reshape(-1, 4), gt_labels)
        drawn = self.sample_batch(assign_result[None], bboxes, gt_bboxes, gt_labels, classify)
        inds, order = drawn.inds[0].sort()
        positive = drawn.positive[0, order]
        pos, neg = order[positive], order[~positive & (inds >= 0)]
        num_gts = gt_bboxes.shape[1]
        return SamplingResult(
            pos_inds=drawn.inds[0, pos],
            neg_inds=drawn.inds[0, neg],
            pos_bboxes=drawn.bboxes[0, pos],
            neg_bboxes=drawn.bboxes[0, neg],
            pos_is_gt=drawn.inds[0, pos] < (num_gts if self.add_gt_as_proposals else 0),
            pos_assigned_gt_inds=drawn.gt_inds[0, pos],
            pos_gt_bboxes=drawn.gt_bboxes[0, pos],
            pos_gt_labels=None if drawn.gt_labels is None else drawn.gt_labels[0, pos],
            num_gts=num_gts,
        )


class RandomSampler(BaseSampler):
    """Uniform draws without replacement."""

    def _sample_pos(self, assign_result: AssignResult) -> Tensor:
        return torch.rand_like(assign_result.max_overlaps)

    def _sample_neg(self, assign_result: AssignResult) -> Tensor:
        return torch.rand_like(assign_result.max_overlaps)


def highest(priority: Tensor, eligible: Tensor, k: int) -> Tensor:
    """Indices of the `k` highest priorities. Every eligible entry comes before the rest, whatever its priority."""
    return torch.where(eligible, priority.float().nan_to_num(), -torch.inf).topk(k).indices
