import pytest
import tiny
import torch

import model
from model import anchor_fit


def boxes_of(bbox, size=(192, 256), scale=1.0):
    ones = torch.ones(len(bbox))
    return anchor_fit.Boxes(bbox, torch.tensor([size]).expand(len(bbox), 2).float(), scale * ones, ones)


def squares(side):
    corners = torch.rand(200, 2, generator=torch.Generator().manual_seed(0)) * 150
    return torch.cat([corners, corners + side], 1)


@pytest.mark.parametrize("pyramid", [False, True])
def test_an_overlap_is_the_best_of_all_the_anchors_that_train(narrow, pyramid):
    net = model.FasterRCNNResNet18FPN(pretrained=False) if pyramid else tiny.network(anchor_scales=(2, 6, 14))
    sizes = torch.tensor([[192, 256]])
    with torch.no_grad():
        anchor = net.rpn(net.extract(torch.zeros(1, 3, 192, 256), sizes), sizes)[4][0]
    if not pyramid:
        anchor = anchor[((anchor[:, :2] >= 0) & (anchor[:, 2:] <= sizes)).all(1)]
    bbox = model.random_boxes(200, 170, rng=0) + torch.tensor([0, 0, 16, 16])
    overlaps = anchor_fit.best_overlaps(net, boxes_of(bbox), net.rpn.anchor_base)
    torch.testing.assert_close(overlaps, model.bbox_iou(bbox, anchor).amax(1))


def test_fitted_anchors_cover_the_boxes_and_fitting_again_changes_nothing(narrow):
    net, boxes = tiny.network(anchor_scales=(8, 16, 32)), boxes_of(squares(40))
    assert anchor_fit.coverage(net, boxes) == 0
    anchor_fit.use_anchors(net, anchor_fit.fitted(net, boxes, ["anchor_scales"]))
    assert anchor_fit.coverage(net, boxes) > 0.95
    assert net.settings["ratios"] == [0.5, 1, 2] and len(net.settings["anchor_scales"]) == 3
    assert anchor_fit.coverage(net, boxes, anchor_fit.fitted(net, boxes, anchor_fit.SETTINGS)) > 0.95


def test_no_anchors_cover_boxes_that_fall_between_cells_or_under_the_least_proposal(narrow):
    net = tiny.network()
    for boxes in (boxes_of(squares(12), scale=0.1), boxes_of(squares(40), scale=4)):
        assert anchor_fit.coverage(net, boxes, anchor_fit.fitted(net, boxes, anchor_fit.SETTINGS)) < 0.5
