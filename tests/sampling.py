"""Assignments to draw from, and how often each candidate is drawn."""

import torch
from torch.testing import assert_close

from model import AssignResult, build_sampler, random_boxes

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
