import pytest
import torch
from sampling import assert_chances, assigned, chances, draw, sampler

from model import build_sampler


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
