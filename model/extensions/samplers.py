"""Samplers beyond the paper's, with MMDetection's meanings."""

import sys
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..assigner import AssignResult
from ..sampler import SAMPLERS, BaseSampler, Classifier, RandomSampler, SamplerSpec, build_sampler


class PseudoSampler(BaseSampler):
    """No sampling: every positive and every negative. It takes the quota arguments and ignores them."""

    def __init__(self, *quotas: Any, **named_quotas: Any):
        super().__init__(num=sys.maxsize // 2, pos_fraction=1, add_gt_as_proposals=False)

    def _sample_pos(self, assign_result: AssignResult) -> Tensor:
        return assign_result.max_overlaps

    _sample_neg = _sample_pos


@dataclass(frozen=True, kw_only=True)
class ClassifiedResult(AssignResult):
    loss: Tensor  # the head's classification loss on each candidate


class OHEMSampler(BaseSampler):
    """Online hard example mining (Shrivastava et al., 2016): the candidates that the head classifies worst."""

    @torch.no_grad()
    def _examine(self, assign_result: AssignResult, bboxes: Tensor, classify: Classifier | None) -> AssignResult:
        if isinstance(assign_result, ClassifiedResult):
            return assign_result
        if classify is None or assign_result.labels is None:
            raise ValueError("OHEMSampler ranks by the head's loss, so it needs labels and `classify`")
        loss = F.cross_entropy(classify(bboxes).transpose(1, 2), assign_result.labels + 1, reduction="none")
        return ClassifiedResult(**vars(assign_result), loss=loss)

    def _sample_pos(self, assign_result: AssignResult) -> Tensor:
        assert isinstance(assign_result, ClassifiedResult)
        return assign_result.loss

    _sample_neg = _sample_pos


class InstanceBalancedPosSampler(RandomSampler):
    """Libra R-CNN (Pang et al., 2019): an equal share of the positives for each ground truth, then any."""

    def _sample_pos(self, assign_result: AssignResult) -> Tensor:
        rank = rank_in_group(assign_result.gt_inds, torch.rand_like(assign_result.max_overlaps))
        instances = ((rank == 0) & (assign_result.gt_inds > 0)).sum(1, keepdim=True).clamp(min=1)
        share = torch.round(int(self.num * self.pos_fraction) / instances) + 1
        return torch.rand_like(assign_result.max_overlaps) + (rank < share)


class IoUBalancedNegSampler(RandomSampler):
    """Libra R-CNN: an equal share of the negatives for each of `num_bins` ranges of IoU, then any.

    Negatives under `floor_thr` (at 0: those that overlap nothing) are set apart, and get `floor_fraction` of the quota.
    """

    def __init__(
        self,
        num: int,
        pos_fraction: float,
        neg_pos_ub: float = -1,
        add_gt_as_proposals: bool = True,
        *,
        floor_thr: float = -1,
        floor_fraction: float = 0,
        num_bins: int = 3,
    ):
        super().__init__(num, pos_fraction, neg_pos_ub, add_gt_as_proposals)
        self.floor_thr = floor_thr
        self.floor_fraction = floor_fraction
        self.num_bins = num_bins

    def _sample_neg(self, assign_result: AssignResult) -> Tensor:
        iou = assign_result.max_overlaps
        chance = torch.rand_like(iou)
        if not assign_result.num_preds:
            return chance
        on_floor = (iou <= 0) if self.floor_thr == 0 else (iou < self.floor_thr)
        binned = (assign_result.gt_inds == 0) & ~on_floor
        quota = (self.quotas(assign_result)[1].double() * (1 - self.floor_fraction)).long()

        lowest = max(self.floor_thr, 0)
        bin_width = (iou.amax(1, keepdim=True) - lowest).clamp(min=1e-6) / self.num_bins
        bins = torch.where(binned, ((iou - lowest) / bin_width).long(), -1)
        in_share = (bins < self.num_bins) & (rank_in_group(bins, chance) < quota // self.num_bins)
        # Fresh numbers: those left over in a crowded bin lost the first draw, and would lose the second too.
        chosen = binned & (rank_in_group(binned.long(), torch.rand_like(iou) + in_share) < quota)
        return torch.rand_like(iou) + torch.where(chosen, 2, on_floor.long())


class CombinedSampler(BaseSampler):
    """Positives as one sampler ranks them, negatives as another does. By default, Libra R-CNN's pair."""

    def __init__(
        self,
        num: int,
        pos_fraction: float,
        neg_pos_ub: float = -1,
        add_gt_as_proposals: bool = True,
        *,
        pos_sampler: SamplerSpec | None = None,
        neg_sampler: SamplerSpec | None = None,
    ):
        super().__init__(num, pos_fraction, neg_pos_ub, add_gt_as_proposals)
        quotas = dict(vars(self))
        self.pos_sampler = build_sampler(pos_sampler or {"type": InstanceBalancedPosSampler}, **quotas)
        self.neg_sampler = build_sampler(neg_sampler or {"type": IoUBalancedNegSampler}, **quotas)

    def _examine(self, assign_result: AssignResult, bboxes: Tensor, classify: Classifier | None) -> AssignResult:
        return self.neg_sampler._examine(self.pos_sampler._examine(assign_result, bboxes, classify), bboxes, classify)

    def _sample_pos(self, assign_result: AssignResult) -> Tensor:
        return self.pos_sampler._sample_pos(assign_result)

    def _sample_neg(self, assign_result: AssignResult) -> Tensor:
        return self.neg_sampler._sample_neg(assign_result)


SAMPLERS.update(
    (sampler.__name__, sampler)
    for sampler in (OHEMSampler, IoUBalancedNegSampler, InstanceBalancedPosSampler, CombinedSampler, PseudoSampler)
)


def rank_in_group(groups: Tensor, priority: Tensor) -> Tensor:
    """Each (N, A) entry's place, from 0, among the entries of its group, highest priority first."""
    order = priority.argsort(descending=True)
    sorted_groups, by_group = groups.gather(1, order).sort(stable=True)
    place = torch.arange(groups.shape[1], device=groups.device) - torch.searchsorted(sorted_groups, sorted_groups)
    return torch.empty_like(place).scatter_(1, order.gather(1, by_group), place)
