import re
import sys

import pytest
import tiny
import torch
import torchvision
from torch.testing import assert_close
from torchvision_peer import peer_detections, seeded_peer

import model
from detector import Detector
from model.io import foreign
from trainer import FasterRCNNTrainer


@pytest.mark.parametrize("v2", [False, True])
def test_detections_match_torchvision(tmp_path, v2):
    peer = seeded_peer(v2, min_size=210, max_size=330)
    torch.save(peer.state_dict(), tmp_path / "peer.pth")
    net = model.FasterRCNNResNet50FPN.load(tmp_path / "peer.pth", tiny.DEVICE, "fp32", 210, 330)
    image = tiny.picture(size=(400, 277) if v2 else (150, 217))
    expected = peer_detections(peer, image)
    assert len(expected[0]) == 100
    assert tiny.matched_share(expected, [part[0] for part in net.predict([image])], iou=0.98) >= 0.98


def test_padding_changes_no_map_and_no_proposal():
    torch.manual_seed(0)
    net = model.FasterRCNNResNet50FPN(3, pretrained=False, v2=True, precision="fp32").eval()
    for name, shift in net.named_buffers():
        if name.endswith("shift"):
            shift.normal_(0, 0.1)
    net.rpn.proposal_layer.n_test_post_nms = 20
    x, size = torch.randn(1, 3, 160, 192), torch.tensor([[70, 150]])
    with torch.no_grad():
        for alone, padded in zip(net(x[..., :70, :150], 1.0), net(x, 1.0, size), strict=True):
            assert_close(alone, padded, atol=1e-3, rtol=1e-3)


def test_every_module_is_called_once_it_has_a_hook_and_the_result_stays():
    torch.manual_seed(0)
    net = model.FasterRCNNResNet50FPN(3, pretrained=False, v2=True, precision="fp32").eval()
    net.rpn.proposal_layer.n_test_post_nms = 20
    x, size, called = torch.randn(1, 3, 96, 128), torch.tensor([[60, 90]]), set()
    with torch.no_grad():
        fused = net(x, 1.0, size)
        for module in net.modules():
            module.register_forward_hook(lambda module, *_: called.add(module))
        assert_close(net(x, 1.0, size), fused, atol=1e-3, rtol=1e-3)
    assert called == {module for module in net.modules() if not isinstance(module, torch.nn.ModuleList)}


def test_trains_and_reloads(tmp_path):
    torch.manual_seed(0)
    net = model.FasterRCNNResNet50FPN(3, pretrained=False, min_size=96, class_names="abc")
    net.freeze_early_layers()
    trainer = FasterRCNNTrainer(net, lr=0.003)
    frozen = net.extractor.body.layer1[0].conv1.weight.clone()
    losses = [trainer.train_step(*tiny.example()).total_loss for _ in range(6)]
    assert losses[-1] < 0.9 * losses[0]
    assert torch.equal(frozen, net.extractor.body.layer1[0].conv1.weight)

    trainer.save(tmp_path / "last.pt")
    again = model.FasterRCNN.load(tmp_path / "last.pt", "cpu")
    assert_close(again.predict([tiny.picture()]), net.predict([tiny.picture()]), atol=0, rtol=0)
    again.runtime.precision = "int8" if tiny.HAS_INT8 else "bf16"
    assert again.predict([tiny.picture()])[2][0][0] == pytest.approx(net.predict([tiny.picture()])[2][0][0], abs=0.05)
    with pytest.raises(ValueError, match="holds a FasterRCNNResNet50FPN"):
        model.FasterRCNNVGG16.load(tmp_path / "last.pt")


def test_coco_weights_load_by_name_in_their_published_spelling(monkeypatch):
    state = seeded_peer(v2=False, classes=91).state_dict()
    published = {re.sub(r"(blocks\.\d)\.0|(head\.conv)\.0\.0", r"\1\2", key): value for key, value in state.items()}
    assert "rpn.head.conv.weight" in published and "backbone.fpn.inner_blocks.0.weight" in published
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: published)
    detector = Detector.load("coco-v1", device="cpu")
    assert (detector.class_names[0], detector.class_names[17], detector.class_names[89]) == (
        "person",
        "dog",
        "toothbrush",
    )
    assert len(set(detector.class_names)) == 90
    assert torch.equal(detector.net.rpn.conv1.weight, published["rpn.head.conv.weight"])


def test_a_failed_download_gives_the_address(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route to host")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(model.CheckpointError, match="--load-path=FILE") as error:
        Detector.load("coco")
    assert foreign.COCO_WEIGHTS["coco"].url in str(error.value)
    assert "\n" not in str(error.value)


def test_resnet18_gives_torchvisions_maps_whatever_the_padding(tmp_path):
    torch.manual_seed(0)
    peer = torchvision.models.resnet18().eval()
    for name, buffer in peer.named_buffers():
        if name.endswith("running_mean"):
            buffer.normal_(0, 0.1)
    torch.save(peer.state_dict(), tmp_path / "imagenet.pt")
    net = model.FasterRCNNResNet18FPN(3, pretrained=tmp_path / "imagenet.pt", precision="fp32")
    x = torch.randn(1, 3, 64, 96)
    with torch.no_grad(), net.running():
        *_, last = net.extractor.body(torch.nn.functional.pad(x, (0, 32, 0, 64)), torch.tensor([[64, 96]]))
        assert_close(last[..., :2, :3], torch.nn.Sequential(*list(peer.children())[:8])(x), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small", "resnet10t"])
def test_a_timm_body_takes_its_weights_and_keeps_its_statistics(tmp_path, name):
    peer = pytest.importorskip("timm").create_model(name)
    torch.save(peer.state_dict(), tmp_path / "imagenet.pt")
    net = model.FasterRCNNTimmFPN(3, name=name, pretrained=tmp_path / "imagenet.pt")
    first, *_, last = net.extractor.body.parameters()
    assert torch.equal(first, next(peer.parameters())) and not first.requires_grad and last.requires_grad
    before = [buffer.clone() for buffer in net.buffers()]
    FasterRCNNTrainer(net.eval()).train_step(*tiny.example())
    assert_close(list(net.buffers()), before, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nothing", "no model named"), ("local-dir:resnet18", "no model named"), ("test_vit", "the pyramid needs")],
)
def test_a_timm_network_that_cannot_serve_is_refused(name, cause):
    pytest.importorskip("timm")
    with pytest.raises(ValueError, match=cause):
        model.FasterRCNNTimmFPN(name=name, pretrained=False)


def test_another_networks_weights_are_refused(tmp_path):
    pytest.importorskip("timm")
    torch.save({"conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "other.pt")
    with pytest.raises(model.CheckpointError, match="does not hold the ImageNet weights"):
        model.FasterRCNNTimmFPN(name="mobilenetv3_small_050", pretrained=tmp_path / "other.pt")


def test_without_timm_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ValueError, match="pip install timm"):
        model.FasterRCNNTimmFPN(pretrained=False)
