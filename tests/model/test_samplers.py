import numpy as np
import pytest
import torch
from torch.testing import assert_close

from model import AssignResult, BaseSampler, MaxIoUAssigner, RandomSampler, build_sampler, random_boxes

DRAWS = 4000


def assigned(gt_inds, overlaps=None):
    gt_inds = torch.tensor(gt_inds, dtype=torch.int64)
    overlaps = (gt_inds > 0).float() if overlaps is None else torch.tensor(overlaps)
    return AssignResult(max([1, *gt_inds.tolist()]), gt_inds, overlaps, gt_inds.clamp(min=0) - 1)


def sampler(kind, num, pos_fraction, **options):
    return build_sampler(dict(type=kind, num=num, pos_fraction=pos_fraction, add_gt_as_proposals=False, **options))


def draw(sampler, result, classify=None):
    return sampler.sample(
        result, random_boxes(result.num_preds, rng=0), random_boxes(result.num_gts, rng=1), None, classify
    )


def chances(sampler, result, classify=None):
    """How often each candidate is drawn."""
    torch.manual_seed(0)
    many = AssignResult(
        result.num_gts, *(x.expand(DRAWS, -1) for x in (result.gt_inds, result.max_overlaps, result.labels))
    )
    boxes, gts = (random_boxes(count, rng=0).expand(DRAWS, -1, -1) for count in (result.num_preds, result.num_gts))
    inds = sampler.sample_batch(many, boxes, gts, None, classify).inds
    return torch.bincount(inds[inds >= 0], minlength=result.num_preds) / DRAWS


def assert_chances(found, expected):
    assert_close(found, torch.tensor(expected, dtype=torch.float32), atol=0.035, rtol=0)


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


def test_pseudo_takes_everything_always():
    result = assigned([0, 2, -1, 1, 0])
    sample = draw(build_sampler(dict(type="PseudoSampler")), result)
    assert (sample.pos_inds.tolist(), sample.neg_inds.tolist()) == ([1, 3], [0, 4])
    assert chances(sampler("PseudoSampler", 2, 0.5), result).tolist() == [1, 1, 0, 1, 1]


def test_ohem_takes_the_worst_classified_always():
    object_logit = torch.tensor([3.0, -1, 0, -2, 5, 1])

    def classify(boxes):
        return torch.stack([torch.zeros(6), object_logit], 1).expand(len(boxes), -1, -1)

    ohem, result = sampler("OHEMSampler", 3, 0.34), assigned([1, 1, 1, 0, 0, 0])
    sample = draw(ohem, result, classify)
    assert (sample.pos_inds.tolist(), sample.neg_inds.tolist()) == ([1], [4, 5])
    assert chances(ohem, result, classify).tolist() == [0, 1, 0, 0, 1, 1]
    with pytest.raises(ValueError, match="classify"):
        draw(ohem, result)


def test_instance_balance():
    # A quota of 6 gives each instance round(6 / 2) + 1 = 4 places, so the rare one's 2 are certain.
    balanced, result = sampler("InstanceBalancedPosSampler", 6, 1), assigned([1] * 16 + [2] * 2)
    assert draw(balanced, result).pos_assigned_gt_inds.tolist() == [0, 0, 0, 0, 1, 1]
    assert_chances(chances(balanced, result), [4 / 16] * 16 + [1] * 2)
    # A quota of 4 gives 3 + 2 candidates, of which any 4 are drawn.
    assert_chances(chances(sampler("InstanceBalancedPosSampler", 4, 1), result), [3 / 16 * 0.8] * 16 + [0.8] * 2)


def test_iou_balance():
    # The largest IoU, 0.45, makes the bins 0.15 wide. Each has 2 places, and the one left over goes to anyone.
    overlaps = [0.45] + [0.05] * 10 + [0.2] * 4 + [0.4]
    balanced, result = sampler("IoUBalancedNegSampler", 6, 0), assigned([-1] + [0] * 15, overlaps)
    assert 15 in draw(balanced, result).neg_inds
    assert_chances(chances(balanced, result), [0] + [0.2 + 0.8 / 10] * 10 + [0.5 + 0.5 / 10] * 4 + [1])


def test_iou_balance_with_a_floor():
    floored = sampler("IoUBalancedNegSampler", 4, 0, floor_thr=0, floor_fraction=0.5, num_bins=1)
    assert_chances(chances(floored, assigned([0] * 12, [0.0] * 8 + [0.3] * 4)), [0.25] * 8 + [0.5] * 4)


def test_combined_uses_one_sampler_for_each_side():
    result = assigned([1] * 16 + [2] * 2 + [0] * 13, [0.9] * 18 + [0.1] * 12 + [0.4])
    assert {16, 17} <= set(draw(sampler("CombinedSampler", 12, 0.5), result).pos_inds.tolist())
    assert_chances(chances(sampler("CombinedSampler", 12, 0.5), result), [0.25] * 16 + [1, 1] + [5 / 12] * 12 + [1])
    plain_negatives = sampler("CombinedSampler", 12, 0.5, neg_sampler=dict(type="RandomSampler"))
    assert_chances(chances(plain_negatives, result), [0.25] * 16 + [1, 1] + [6 / 13] * 13)


def test_an_unknown_type_lists_the_known():
    with pytest.raises(ValueError, match="RandomSampler, OHEMSampler"):
        build_sampler(dict(type="Random"))
