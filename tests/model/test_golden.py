"""The outputs of simple-faster-rcnn-pytorch (commit 367db36) in fp32, with sampling switched off.

The image is scikit-image's `chelsea` (CC0).
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from golden import weights
from tiny import DEVICE, HAS_INT8, matched_share, trainer_without_sampling
from torch.testing import assert_close

import model

GOLDEN = dict(np.load(Path(weights.__file__).with_name("vgg16.npz")))
SIZE = tuple(GOLDEN["img_size"])


def golden(name):
    return torch.from_numpy(GOLDEN[name]).to(DEVICE)


def detections(prefix):
    return [GOLDEN[f"{prefix}_{part}"] for part in ("bbox", "label", "score")]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("golden") / "reference"
    torch.save(weights.state_dict(0), path)
    net = model.FasterRCNNVGG16.load(path, DEVICE, caffe_pretrain=False)
    path.unlink()
    return net


@pytest.fixture
def net(loaded):
    loaded.runtime.plain = False
    loaded.runtime.precision, loaded.preprocessor.min_size = "fp32", 240
    return loaded.eval()


def test_parameter_count_and_layout(net):
    assert sum(parameter.numel() for parameter in net.parameters()) == 137_078_239
    assert all(value.dtype == torch.float32 and value.is_contiguous() for value in net.state_dict().values())


def test_anchors(net):
    assert_close(model.generate_anchor_base().to(DEVICE), golden("anchor_base"))
    with torch.no_grad():
        assert_close(net.rpn(torch.zeros(1, 512, 37, 50, device=DEVICE), SIZE)[4], golden("anchor"))


def test_box_maths():
    assert_close(model.bbox2loc(golden("box_src"), golden("box_dst")), golden("box_loc"))
    assert_close(model.loc2bbox(golden("box_src"), golden("box_loc")), golden("box_dst"), atol=1e-3, rtol=0)
    assert_close(model.bbox_iou(golden("box_src"), golden("box_dst")), golden("box_iou"))


@pytest.mark.parametrize(("boxes", "prefix"), [("gt_bbox", ""), ("crowded_bbox", "crowded_")])
def test_anchor_targets(boxes, prefix):
    loc, label = model.AnchorTargetCreator(n_sample=10**6)(golden(boxes), golden("anchor"), SIZE)
    assert_close(label, golden(f"{prefix}anchor_label").long())
    assert_close(loc[label == 1], golden(f"{prefix}anchor_loc_of_positives"))


@pytest.mark.parametrize("mode", ["train", "test"])
def test_proposals(mode):
    creator = model.ProposalCreator().train(mode == "train")
    roi = creator(golden("rpn_loc"), golden("rpn_fg_score"), golden("anchor"), SIZE, float(GOLDEN["scale"]))
    assert_close(roi, golden(f"roi_{mode}"), atol=1e-3, rtol=0)


def test_proposal_targets():
    creator = model.ProposalTargetCreator(n_sample=10**6)
    roi, loc, label = creator(golden("roi_train"), golden("gt_bbox"), golden("gt_label"))
    positives = (label > 0).nonzero()[:, 0].tolist()
    positives.sort(key=lambda row: roi[row].tolist())
    assert_close(roi[positives], golden("roi_positives"))
    assert_close(loc[positives], golden("roi_positive_loc"), atol=1e-4, rtol=0)
    assert_close(label[positives], golden("roi_positive_label"))
    assert (label == 0).sum() == GOLDEN["roi_n_negatives"]


BOTH_PATHS = pytest.mark.parametrize("plain", [False, True], ids=["fast", "plain"])


@BOTH_PATHS
def test_detections(net, plain):
    net.runtime.plain = plain
    prepared = net.preprocessor([golden("image")])
    for found in (net.predict([GOLDEN["image"]]), net.predict(prepared, [(240, 320)])):
        (bbox,), (label,), (score,) = found
        np.testing.assert_allclose(score, GOLDEN["pred_score"], atol=1e-4)
        # Scores that differ in their last bits come in either order, so each box is paired with the nearest.
        order = np.abs(GOLDEN["pred_bbox"][:, None] - bbox).sum(-1).argmin(1)
        assert sorted(order) == list(range(len(bbox)))
        np.testing.assert_allclose(bbox[order], GOLDEN["pred_bbox"], atol=0.01)
        np.testing.assert_array_equal(label[order], GOLDEN["pred_label"])
        np.testing.assert_allclose(score[order], GOLDEN["pred_score"], atol=1e-4)


def test_resized_detections(net):
    net.preprocessor.min_size = 384
    found = [part[0] for part in net.predict([GOLDEN["image"]])]
    assert matched_share(detections("resized_pred"), found, iou=0.99, score=0.01) >= 0.99


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.02), ("int8", 0.08)])
def test_low_precision_stays_close(net, precision, tolerance):
    """On fixed regions: an untrained RPN's ranking, and so NMS, turns on the last bits."""
    if precision == "int8" and (DEVICE != "cpu" or not HAS_INT8):
        pytest.skip("int8 runs on x86-64 CPUs")

    @torch.no_grad()
    def logits():
        x, rois = net.preprocessor([golden("image")]), golden("pred_bbox")[:20]
        with net.running():
            return net.head(net.extractor(x), rois, rois.new_zeros(20).long())[1].float()

    exact = logits()
    net.runtime.precision = precision
    assert 0 < (logits() - exact).norm() / exact.norm() < tolerance


@BOTH_PATHS
def test_losses_and_gradients(net, plain):
    net.runtime.plain = plain
    trainer = trainer_without_sampling(net.train())
    losses = trainer(net.preprocessor([golden("image")]), golden("image_bbox")[None], golden("image_label")[None], 1.0)
    assert_close(torch.stack(losses), golden("losses"), rtol=1e-4, atol=0)
    trainable = {name: parameter for name, parameter in net.named_parameters() if parameter.requires_grad}
    assert sorted(trainable) == sorted(GOLDEN["grad_names"])
    grads = torch.autograd.grad(losses.total_loss, [trainable[name] for name in GOLDEN["grad_names"]])
    assert_close(torch.stack([grad.double().norm().float() for grad in grads]), golden("grad_norms"), rtol=5e-3, atol=0)
