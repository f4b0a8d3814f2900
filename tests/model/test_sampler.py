import numpy as np
import pytest
import torch
from sampling import assert_chances, assigned, chances, draw, sampler

from model import AssignResult, BaseSampler, MaxIoUAssigner, RandomSampler, build_sampler, random_boxes


@pytest.mark.parametrize(
    ("available", "neg_pos_ub", "drawn"),
    [
        ((100, 1000), -1, (32, 96)),
        ((5, 1000), -1, (5, 123)),
        ((100, 10), -1, (32, 10)),
        ((5, 1000), 3, (5, 15)),
        ((5, 1000), 0, (5, 0)),
        ((0, 1000), 3, (0, 3)),
    ],
)
def test_the_methods_table_of_quotas(available, neg_pos_ub, drawn):
    result = assigned([1] * available[0] + [0] * available[1])
    sample = draw(sampler("RandomSampler", 128, 0.25, neg_pos_ub=neg_pos_ub), result)
    assert (len(sample.pos_inds), len(sample.neg_inds)) == drawn


def test_ground_truths_are_added_in_front_of_no_candidates():
    gts, labels, nothing = random_boxes(2, rng=0), torch.tensor([4, 1]), torch.zeros(0, 4)
    result = MaxIoUAssigner(0.5, 0.5).assign(nothing, gts, gt_labels=labels)
    sample = RandomSampler(128, 0.25).sample(result, nothing, gts, labels)
    assert (sample.pos_inds.tolist(), sample.neg_inds.tolist()) == ([0, 1], [])
    assert sample.pos_is_gt.all() and sample.pos_gt_labels.tolist() == [4, 1]
    assert torch.equal(sample.bboxes, gts) and torch.equal(sample.pos_gt_bboxes, gts)
    assert result.num_preds == 0


@pytest.mark.parametrize(
    "kind", ["RandomSampler", "IoUBalancedNegSampler", "InstanceBalancedPosSampler", "CombinedSampler"]
)
def test_quotas_hold_on_random_assignments(kind):
    for seed in range(40):
        result = AssignResult.random(num_preds=seed * 7 % 90, num_gts=seed % 5, rng=np.random.RandomState(seed))
        before, num, bound = result.gt_inds.clone(), 1 + seed, [-1, 0.5, 2][seed % 3]
        sample = draw(sampler(kind, num, 0.3, neg_pos_ub=bound), result)
        n_pos = min(int((before > 0).sum()), int(num * 0.3))
        n_neg = min(int((before == 0).sum()), num - n_pos, int(bound * max(1, n_pos)) if bound >= 0 else num)
        assert (len(sample.pos_inds), len(sample.neg_inds)) == (n_pos, n_neg)
        assert (before[sample.pos_inds] > 0).all() and (before[sample.neg_inds] == 0).all()
        assert torch.equal(sample.pos_inds, sample.pos_inds.unique())
        assert torch.equal(sample.neg_inds, sample.neg_inds.unique())
        assert torch.equal(result.gt_inds, before)


def test_random_draws_are_uniform():
    assert_chances(
        chances(sampler("RandomSampler", 4, 0.25), assigned([1] * 4 + [0] * 6 + [-1])), [0.25] * 4 + [0.5] * 6 + [0]
    )


def test_any_priority_serves():
    class Odd(BaseSampler):
        def _sample_pos(self, assign_result):
            return torch.full_like(assign_result.max_overlaps, -torch.inf)

        def _sample_neg(self, assign_result):
            return torch.arange(assign_result.num_preds).expand_as(assign_result.gt_inds)

    sample = draw(sampler(Odd, 3, 0.5), assigned([0, -1, 0, 1, 0]))
    assert (sample.pos_inds.tolist(), sample.neg_inds.tolist()) == ([3], [2, 4])


def test_an_unknown_type_lists_the_known():
    with pytest.raises(ValueError, match="RandomSampler, OHEMSampler"):
        build_sampler(dict(type="Random"))
