"""Step two of making targets: which of the assigned candidates the loss looks at (section 3.1.3).

Nearly every candidate is background, and a loss over all of them would be lowest for a network that finds nothing.
So each image gives a small sample, with a fixed share of its places kept for positives.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .assigner import BACKGROUND, AssignResult
from .padding import batch_of_one, pad_rows, take

Classifier = Callable[[Tensor], Tensor]  # (N, A, 4) boxes to the head's (N, A, L + 1) logits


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

    def sample_batch(
        self,
        assign_result: AssignResult,
        bboxes: Tensor,
        gt_bboxes: Tensor,
        gt_labels: Tensor | None = None,
        classify: Classifier | None = None,
    ) -> "SampledBatch":
        """Draw from (N, A, 4) candidates. `classify` is for a sampler that asks the head's opinion."""
        if self.add_gt_as_proposals:
            if gt_labels is None and assign_result.labels is not None and gt_bboxes.shape[1]:
                raise ValueError("gt_labels must be given when labelled ground truths join the candidates")
            assign_result = assign_result.with_gts_in_front(gt_bboxes, gt_labels)
            bboxes = torch.cat([gt_bboxes, bboxes], 1)
        assign_result = self._examine(assign_result, bboxes, classify)

        size = min(self.num, assign_result.num_preds)
        best_pos = highest(self._sample_pos(assign_result), assign_result.gt_inds > BACKGROUND, size)  # (N, S)
        best_neg = highest(self._sample_neg(assign_result), assign_result.gt_inds == BACKGROUND, size)

        # The first n_pos places go to positives, the next n_neg to negatives, and any others are padding.
        n_pos, n_neg = self.quotas(assign_result)
        place = torch.arange(size, device=bboxes.device)
        positive = place < n_pos  # (N, S)
        inds = torch.where(positive, best_pos, take(best_neg, place - n_pos))
        inds = torch.where(place < n_pos + n_neg, inds, -1)

        gt_inds = take(assign_result.gt_inds, inds) - 1
        labels = None if assign_result.labels is None else take(assign_result.labels, inds, fill=-1)
        return SampledBatch(inds, positive, take(bboxes, inds), gt_inds, take(pad_rows(gt_bboxes, 1), gt_inds), labels)

    def quotas(self, assign_result: AssignResult) -> tuple[Tensor, Tensor]:
        """How many positives and negatives each image gives, both (N, 1)."""
        positives = (assign_result.gt_inds > BACKGROUND).sum(1, keepdim=True)
        negatives = (assign_result.gt_inds == BACKGROUND).sum(1, keepdim=True)
        n_pos = positives.clamp(max=int(self.num * self.pos_fraction))
        n_neg = torch.minimum(negatives, self.num - n_pos)
        if self.neg_pos_ub >= 0:
            n_neg = torch.minimum(n_neg, (self.neg_pos_ub * n_pos.clamp(min=1).double()).long())
        return n_pos, n_neg

    @abstractmethod
    def _sample_pos(self, assign_result: AssignResult) -> Tensor:
        """An (N, A) priority for each candidate; only those of the positives are read."""

    @abstractmethod
    def _sample_neg(self, assign_result: AssignResult) -> Tensor:
        """An (N, A) priority for each candidate; only those of the negatives are read."""

    def _examine(self, assign_result: AssignResult, bboxes: Tensor, classify: Classifier | None) -> AssignResult:
        """What the two methods above are given. A sampler that needs more than the assignment adds it here."""
        return assign_result

    def sample(
        self,
        assign_result: AssignResult,
        bboxes: Tensor,
        gt_bboxes: Tensor,
        gt_labels: Tensor | None = None,
        classify: Classifier | None = None,
    ) -> "SamplingResult":
        """Draw from one image's (A, 4) candidates, and strip the padding."""
        gt_bboxes = gt_bboxes.reshape(-1, 4)
        drawn = self.sample_batch(assign_result[None], bboxes[None], gt_bboxes[None], batch_of_one(gt_labels), classify)
        inds, places = drawn.inds[0].sort()
        positive = drawn.positive[0, places]
        pos, neg = places[positive], places[~positive & (inds >= 0)]
        n_added = len(gt_bboxes) if self.add_gt_as_proposals else 0
        return SamplingResult(
            pos_inds=drawn.inds[0, pos],
            neg_inds=drawn.inds[0, neg],
            pos_bboxes=drawn.bboxes[0, pos],
            neg_bboxes=drawn.bboxes[0, neg],
            pos_is_gt=drawn.inds[0, pos] < n_added,
            pos_assigned_gt_inds=drawn.gt_inds[0, pos],
            pos_gt_bboxes=drawn.gt_bboxes[0, pos],
            pos_gt_labels=None if drawn.gt_labels is None else drawn.gt_labels[0, pos],
            num_gts=len(gt_bboxes),
        )


class RandomSampler(BaseSampler):
    """The paper's: uniform draws without replacement."""

    def _sample_pos(self, assign_result: AssignResult) -> Tensor:
        return torch.rand_like(assign_result.max_overlaps)

    def _sample_neg(self, assign_result: AssignResult) -> Tensor:
        return torch.rand_like(assign_result.max_overlaps)


def highest(priority: Tensor, eligible: Tensor, k: int) -> Tensor:
    """Indices of the `k` highest priorities. Every eligible entry comes before the rest, whatever its priority."""
    return torch.where(eligible, priority.float().nan_to_num(), -torch.inf).topk(k).indices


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


SamplerSpec = BaseSampler | Mapping[str, Any]
SAMPLERS: dict[str, type[BaseSampler]] = {"RandomSampler": RandomSampler}  # extensions/samplers.py adds to these


def build_sampler(spec: SamplerSpec, **defaults: Any) -> BaseSampler:
    """A sampler from `dict(type=NAME or CLASS, **arguments)`, with `defaults` for the arguments left out."""
    if isinstance(spec, BaseSampler):
        return spec
    arguments = {**defaults, **spec}
    kind = arguments.pop("type", None)
    kind = SAMPLERS.get(kind, kind)
    if not callable(kind):
        raise ValueError(f"unknown sampler type {kind!r}; choose from {', '.join(SAMPLERS)}")
    return kind(**arguments)
