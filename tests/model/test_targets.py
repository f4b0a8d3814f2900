import math

import pytest
import torch
from torch.testing import assert_close

from model import (
    AnchorTargetCreator,
    MaxIoUAssigner,
    ProposalCreator,
    ProposalTargetCreator,
    bbox2loc,
    bbox_iou,
    generate_anchor_base,
    loc2bbox,
    random_boxes,
)
from model.anchors import tile_anchors

BOXES = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 6], [0, 0, 10, 4], [20, 20, 30, 30], [50, 50, 60, 60]])
GTS = torch.tensor([[0.0, 0, 10, 10], [20, 20, 30, 60]])  # IoUs: 1, .6 and .4 with the first; .25 with the second
NO_BOXES = torch.zeros(0, 4)


def anchors(height, width):
    cells = torch.tensor([[height // 16, width // 16]])
    return tile_anchors(generate_anchor_base(), torch.zeros(1, 1, *cells[0]), cells, 16)[0]


@pytest.mark.parametrize("seed", range(5))
def test_encoding_then_decoding_is_the_identity(seed):
    src, dst = (random_boxes(200, 500, rng=seed + 100 * i) + torch.tensor([0, 0, 10, 10]) for i in range(2))
    assert_close(loc2bbox(src, bbox2loc(src, dst)), dst, atol=2e-3, rtol=0)


def test_decoding_cannot_overflow():
    assert_close(
        loc2bbox(torch.tensor([-8.0, -8, 8, 8]), torch.tensor([0, 0, 1e4, 0])), torch.tensor([-500.0, -8, 500, 8])
    )


@pytest.mark.parametrize(
    ("assigner", "expected"),
    [
        (MaxIoUAssigner(0.5, 0.3), [1, 1, -1, 2, 0]),
        (MaxIoUAssigner(0.5, 0.3, match_low_quality=False), [1, 1, -1, 0, 0]),
        (MaxIoUAssigner(0.5, 0.3, min_pos_iou=0.3), [1, 1, -1, 0, 0]),
        (MaxIoUAssigner(0.7, (0.1, 0.5), match_low_quality=False), [1, -1, 0, 0, -1]),
    ],
)
def test_assignment(assigner, expected):
    result = assigner.assign(BOXES, GTS, gt_labels=torch.tensor([7, 0]))
    assert result.gt_inds.tolist() == expected
    assert result.labels.tolist() == [{1: 7, 2: 0}.get(index, -1) for index in expected]
    assert_close(result.max_overlaps, torch.tensor([1, 0.6, 0.4, 0.25, 0]))
    assert (result.num_gts, result.num_preds) == (2, 5)


def test_crowds_are_ignored():
    crowd = torch.tensor([[45.0, 45, 100, 56]])
    assert MaxIoUAssigner(0.5, 0.3, ignore_iof_thr=0.5).assign(BOXES, GTS, crowd).gt_inds[4] == -1
    assert MaxIoUAssigner(0.5, 0.3, ignore_iof_thr=0.7).assign(BOXES, GTS, crowd).gt_inds[4] == 0
    assert ProposalTargetCreator()(BOXES[4:], NO_BOXES, torch.zeros(0).long(), crowd)[2].tolist() == []


def test_nothing_to_assign_is_ordinary():
    assigner = MaxIoUAssigner(0.5, (0.1, 0.3))
    assert assigner.assign(BOXES, NO_BOXES).gt_inds.tolist() == [0] * 5
    assert assigner.assign(NO_BOXES, GTS).gt_inds.tolist() == []
    assert assigner.assign(NO_BOXES, NO_BOXES, NO_BOXES, torch.zeros(0)).labels.tolist() == []


def test_a_thousand_boxes_are_all_used():
    gts = random_boxes(1000, rng=0)
    candidates = torch.cat([gts, random_boxes(300, rng=1)])
    result = MaxIoUAssigner(0.5, 0.3).assign(candidates, gts)
    best = bbox_iou(candidates, gts).max(1)
    assert_close(result.max_overlaps, best.values)
    assert torch.equal(result.gt_inds[best.values >= 0.5], best.indices[best.values >= 0.5] + 1)
    assert result.gt_inds[:1000].tolist() == list(range(1, 1001))


def test_a_box_that_no_anchor_overlaps_makes_none_positive():
    normal, speck = torch.tensor([[100.0, 100, 400, 500]]), torch.tensor([[0.0, 0, 7, 7]])
    labels = [
        AnchorTargetCreator()(gts, anchors(600, 800), (600, 800))[1] for gts in (normal, torch.cat([normal, speck]))
    ]
    assert torch.equal(labels[0] == 1, labels[1] == 1)
    assert 0 < (labels[1] == 1).sum() < 128
    assert (labels[1] >= 0).sum() == 256


def test_no_inside_anchor_and_no_proposal_are_ordinary():
    anchor = anchors(40, 2000)
    loc, label = AnchorTargetCreator()(GTS, anchor, (40, 2000))
    assert (label == -1).all() and (loc == 0).all()
    roi = ProposalCreator()(torch.zeros_like(anchor), torch.rand(len(anchor)), anchor, (40, 2000), scale=3)
    assert roi.shape == (0, 4)
    roi, loc, label = ProposalTargetCreator()(roi, GTS, torch.tensor([4, 0]))
    assert sorted(label.tolist()) == [1, 5] and (loc == 0).all()


def test_proposal_offsets_are_normalised():
    roi, loc, label = ProposalTargetCreator()(BOXES[1:2], GTS[:1], torch.tensor([2]))
    assert label.tolist() == [3, 3]
    assert_close(loc[roi[:, 3] == 6], torch.tensor([[0, 2 / 6 / 0.1, 0, math.log(10 / 6) / 0.2]]))
