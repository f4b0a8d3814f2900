"""torchvision's files as people really save them."""

import argparse
from pathlib import Path

import pytest
import tiny
import torch
from torch.testing import assert_close
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision_peer import peer_detections, seeded_peer

from data import find_class
from model import CheckpointError, FasterRCNN, io

IMAGE = tiny.picture(size=(100, 150))


def load(path, **given):
    return FasterRCNN.load(path, "cpu", "fp32", 128, 200, **given)


def test_own_anchors_and_eps_can_be_given_and_what_is_assumed_is_stated(tmp_path, notices):
    peer = seeded_peer(v2=False)
    peer.rpn.anchor_generator = AnchorGenerator([(size,) for size in (16, 32, 64, 128, 256)], [(2, 5, 10)] * 5)
    for module in peer.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps = 0.05
    torch.save(peer.state_dict(), tmp_path / "peer.pth")
    net = load(tmp_path / "peer.pth", ratios=(2, 5, 10), anchor_scales=(4,), norm_eps=0.05)
    assert tiny.matched_share(peer_detections(peer, IMAGE), tiny.detections(net, IMAGE), iou=0.98) >= 0.98
    FasterRCNN.load(tmp_path / "peer.pth", "cpu")
    given, bare = notices()
    assert given.endswith("wrong: nms_thresh=0.5, max_detections=100")
    assert all(
        part in bare for part in ("ratios=[0.5, 1.0, 2.0]", "anchor_scales=[8]", "min_size=800", "norm_eps=1e-05")
    )
    with pytest.raises(CheckpointError, match="--ratios"):
        load(tmp_path / "peer.pth", ratios=(1, 2))


@pytest.mark.parametrize("prefix", ["", "module.", "model.detector.", "_orig_mod."])
def test_a_trainers_file_and_a_wrappers_prefix(narrow, tmp_path, prefix):
    state = tiny.network(anchor_scales=(8, 16, 32)).state_dict()
    wrapped = {prefix + key: value for key, value in state.items()}
    arguments = argparse.Namespace(lr=0.02, data=Path("/data"), steps=[16, 22])
    optimizer = torch.optim.SGD([torch.zeros(1)])
    trainers = {"optimizer": optimizer.state_dict(), "args": arguments, "epoch": 3}
    trainers["lr_scheduler"] = torch.optim.lr_scheduler.MultiStepLR(optimizer, [16, 22]).state_dict()
    for key in ("model", "net"):
        torch.save({key: wrapped, **trainers}, tmp_path / "checkpoint.pth")
        assert_close(load(tmp_path / "checkpoint.pth", caffe_pretrain=False).state_dict(), state)

    torch.save(wrapped | {f"ema.{key}": value for key, value in state.items()}, tmp_path / "two.pth")
    with pytest.raises(CheckpointError, match=r"several models.*'ema\.'"):
        load(tmp_path / "two.pth", caffe_pretrain=False)


def test_our_own_file_refuses_other_anchors(narrow, tmp_path):
    torch.save(tiny.network().checkpoint().content(), tmp_path / "ours.pt")
    assert load(tmp_path / "ours.pt", anchor_scales=(2, 3, 4)).n_class == 4
    with pytest.raises(CheckpointError, match=r"trained with anchor_scales=\[2, 3, 4\]"):
        load(tmp_path / "ours.pt", anchor_scales=(8, 16, 32))


@pytest.mark.parametrize(
    ("known", "wanted", "listed", "rows"),
    [
        ("abc", "cab", False, [0, 3, 1, 2]),
        ("abc", "xCa", False, [0, None, 3, 1]),
        ("Kka", "kK", False, [0, 2, 1]),
        ("abc", "xy", True, [None] * 3),
        (None, "xyz", True, [0, 1, 2, 3]),
        (None, "xyzw", True, [0, 1, 2, 3, None]),
        (None, "xyz", False, [None] * 4),
    ],
)
def test_fine_tuning_keeps_the_rows_of_known_classes(narrow, known, wanted, listed, rows):
    old = tiny.network(class_names=known)
    net = io.fine_tuned(old.checkpoint(), wanted, find_class, named_in_order=listed)
    assert net.class_names == tuple(wanted)
    assert_close(net.rpn.state_dict(), old.rpn.state_dict())
    for name in ("score", "cls_loc"):
        before, after = (getattr(n.head, name).weight.unflatten(0, (n.n_class, -1)).tolist() for n in (old, net))
        assert [before.index(row) if row in before else None for row in after] == rows


def test_fine_tuning_takes_given_anchors_as_a_foreign_files_own(narrow, tmp_path):
    old = tiny.network(class_names="abc")
    torch.save(old.state_dict(), tmp_path / "bare.pth")
    torch.save(old.checkpoint().content(), tmp_path / "ours.pt")
    for file, scales, kept in (("bare.pth", (5, 6, 7), True), ("bare.pth", (5,), False), ("ours.pt", (5, 6, 7), False)):
        net = io.fine_tuned(io.read_checkpoint(tmp_path / file, False), "abc", find_class, anchor_scales=scales)
        assert torch.equal(net.rpn.loc.weight, old.rpn.loc.weight) == kept
        assert net.rpn.anchor_base[len(scales), 2] == 8 + 16 * 5 / 2
