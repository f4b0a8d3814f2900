import os
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from torch.testing import assert_close

import model
from model import CheckpointError, FasterRCNN, FasterRCNNVGG16
from trainer import FasterRCNNTrainer

pytestmark = pytest.mark.usefixtures("narrow")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


def test_a_checkpoint_carries_the_models_settings(path):
    net = tiny.network(
        use_drop=True, caffe_pretrain=True, ratios=np.array([1.0, 3]), class_names=np.array(["a", "é", "猫"])
    )
    net.nms_thresh, net.rpn.proposal_layer.n_test_post_nms = 0.5, 17
    FasterRCNNTrainer(net).save(path)
    assert torch.load(path, weights_only=True)["format_version"] == 3
    again = FasterRCNN.load(path, "cpu", "fp32")
    assert again.class_names == ("a", "é", "猫") and not again.training
    assert_close(again.predict([tiny.picture()]), net.predict([tiny.picture()]), atol=0, rtol=0)
    assert [p.requires_grad for p in again.parameters()] == [p.requires_grad for p in net.parameters()]
    assert FasterRCNN.load(path, min_size=200).preprocessor.min_size == 200


@pytest.mark.parametrize("zipped", [True, False])
def test_the_references_full_file(path, zipped):
    net = tiny.network(n_fg_class=20, anchor_scales=(8, 16, 32), use_drop=True, caffe_pretrain=True)
    content = {"model": net.state_dict(), "config": {"caffe_pretrain": True, "use_drop": True}}
    torch.save(
        content | {"other_info": {"best_map": np.float64(0.7)}, "vis_info": {}},
        path,
        _use_new_zipfile_serialization=zipped,
    )
    again = FasterRCNNVGG16.load(path, "cpu", "fp32", 96, 160)
    assert again.class_names[14] == "person"
    assert_close(again.predict([tiny.picture()]), net.predict([tiny.picture()]))


def test_a_bare_file_is_refused_unless_its_normalisation_is_known(path):
    state = tiny.network(anchor_scales=(8, 16, 32)).state_dict()
    torch.save(state, path)
    with pytest.raises(CheckpointError, match="caffe_pretrain="):
        FasterRCNN.load(path)
    assert FasterRCNN.load(path, caffe_pretrain=True).preprocessor.convention == "caffe"


def test_a_bare_file_with_torchvisions_own_first_filter_is_recognised(path, monkeypatch):
    """The fixture is the first convolution of torchvision's ImageNet VGG16 (BSD-3-Clause), as published."""
    first = torch.from_numpy(np.load(tiny.ROOT / "tests/golden/vgg16_conv1_1.npy"))
    monkeypatch.setattr(model.vgg16, "BLOCKS", ((64, 8), *model.vgg16.BLOCKS[1:]))
    state = tiny.network(anchor_scales=(8, 16, 32)).state_dict()
    torch.save(state | {"extractor.0.weight": first}, path)
    net = FasterRCNN.load(path, class_names=["a", "b", "c"])
    assert net.preprocessor.convention == "imagenet" and net.class_names == ("a", "b", "c")
    torch.save(state | {"extractor.0.weight": first.flip(1)}, path)  # the same filter for BGR
    with pytest.raises(CheckpointError, match="caffe_pretrain="):
        FasterRCNN.load(path)


@pytest.mark.parametrize("setting", [{"caffe_pretrain": True}, {"anchor_scales": (3, 4, 5)}, {"class_names": "cba"}])
def test_a_trainer_refuses_weights_that_would_mean_something_else(path, setting):
    FasterRCNNTrainer(tiny.network(**{"class_names": "abc"} | setting)).save(path)
    with pytest.raises(CheckpointError, match=r"needs a model with|names its classes"):
        FasterRCNNTrainer(tiny.network(class_names="abc")).load(path)


def test_a_model_with_a_new_head_saves_and_loads(path):
    net = tiny.network(class_names="abc")
    net.head = model.VGG16RoIHead(6, 7, 1 / 16, net.head.classifier)
    FasterRCNNTrainer(net).save(path)
    assert FasterRCNN.load(path).label_names == ("0", "1", "2", "3", "4")


def test_bad_files_say_what_they_are(path, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    good = tiny.network().checkpoint().content()
    cases = {
        "would run code": Payload(),
        "ImageNet VGG16 classifier": {"features.0.weight": torch.zeros(1)},
        "not a Faster R-CNN": {"weights": torch.zeros(1)},
        "holds a list": [1],
        "format version 4": good | {"format_version": 4},
        "does not fit": good | {"model": good["model"] | {"rpn.loc.bias": torch.zeros(1)}},
    }
    for message, content in cases.items():
        torch.save(content, path)
        with pytest.raises(CheckpointError, match=f"weights: .*{message}"):
            FasterRCNN.load(path)
    assert not (tmp_path / "ran").exists()
    for damaged in (path.read_bytes()[:5000], b"", b"<html>"):
        path.write_bytes(damaged)
        with pytest.raises(CheckpointError, match="cut off"):
            FasterRCNN.load(path)


@pytest.mark.parametrize(
    "names", [("classifier.0", "classifier.3"), ("classifier.1", "classifier.4"), ("pre_logits.fc1", "pre_logits.fc2")]
)
def test_imagenet_weights_from_a_file(path, names):
    extractor, classifier = tiny.save_imagenet_weights(path, names)
    net = FasterRCNNVGG16(pretrained=path)
    assert_close(net.extractor.state_dict(), extractor.state_dict())
    assert_close(net.head.classifier.state_dict(), classifier.state_dict())
    assert [p.requires_grad for p in net.extractor.parameters()] == [False] * 8 + [True] * 18
    with pytest.raises(CheckpointError, match="not an ImageNet ResNet-50"):
        model.FasterRCNNResNet50FPN(pretrained=path)


def test_without_imagenet_weights_every_layer_learns_and_goes_on_learning_after_a_load(path):
    for kind in (FasterRCNNVGG16, model.FasterRCNNResNet18FPN, model.FasterRCNNResNet50FPN):
        with model.io.weights_to_be_replaced(True):
            assert all(p.requires_grad for p in kind(pretrained=False).parameters())
    FasterRCNNTrainer(FasterRCNNVGG16(pretrained=False)).save(path)
    assert all(p.requires_grad for p in FasterRCNN.load(path).parameters())


@pytest.mark.parametrize("status", [403, 404, 429, None])
def test_a_failed_download_gives_its_cause(monkeypatch, status):
    def fail(*_):
        cause = TimeoutError("timed out")
        cause.response = status and SimpleNamespace(status_code=status)
        raise LocalEntryNotFoundError("not in the cache") from cause

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(CheckpointError, match=f"answered {status}" if status else "timed out"):
        FasterRCNNVGG16()


def custom(anchor_scales=(2, 3), stride=16):
    parts = tiny.network()
    return FasterRCNN(parts.extractor, model.RegionProposalNetwork(16, 16, (1,), anchor_scales, stride), parts.head)


def test_a_trainer_takes_the_files_settings(path):
    saved = tiny.network(class_names="abc", min_size=128, max_size=200)
    saved.nms_thresh, saved.rpn.proposal_layer.n_test_post_nms = 0.5, 17
    FasterRCNNTrainer(saved).save(path)
    net = tiny.network(1)
    FasterRCNNTrainer(net).load(path)
    assert net.class_names == ("a", "b", "c")
    assert_close(tiny.detections(net), tiny.detections(saved), atol=0, rtol=0)


def test_a_custom_model_refuses_other_anchors(path):
    FasterRCNNTrainer(saved := custom()).save(path)
    for other in (custom(anchor_scales=(4, 6)), custom(stride=8)):
        with pytest.raises(CheckpointError, match="other anchors"):
            FasterRCNNTrainer(other).load(path)
    FasterRCNNTrainer(same := custom()).load(path)
    assert_close(same.state_dict(), saved.state_dict())


def test_a_subclass_loads_as_itself(path):
    class Mine(FasterRCNNVGG16):
        def __init__(self, min_size=96):
            super().__init__(3, anchor_scales=(2, 3, 4), pretrained=False, min_size=min_size)
            self.extractor[23] = torch.nn.MaxPool2d(3, 2, 1)

    class Bare(FasterRCNNVGG16):
        pass

    FasterRCNNTrainer(tiny.network()).save(path)
    assert type(Bare.load(path)) is Bare and type(FasterRCNN.load(path)) is FasterRCNNVGG16
    FasterRCNNTrainer(saved := Mine(128)).save(path)
    again = Mine.load(path, "cpu")
    assert type(again) is Mine and again.preprocessor == saved.preprocessor
    assert_close(again.state_dict(), saved.state_dict())
    with pytest.raises(CheckpointError, match=r"its extractor\.23 is not a FasterRCNNVGG16's"):
        FasterRCNN.load(path)


def test_a_replaced_rpn_keeps_its_anchors(path):
    net = tiny.network()
    net.rpn = model.RegionProposalNetwork(16, 16, anchor_scales=(1, 5, 6))
    FasterRCNNTrainer(net).save(path)
    assert_close(FasterRCNN.load(path, "cpu").rpn.anchor_base, net.rpn.anchor_base)


def test_a_compiled_extractor_saves_and_loads(path):
    net = tiny.network()
    expected = tiny.detections(net)
    net.extractor = torch.compile(net.extractor, backend="eager", fullgraph=True)
    assert tiny.matched_share(expected, tiny.detections(net)) == 1
    trainer = FasterRCNNTrainer(net)
    assert trainer.train_step(*tiny.example()).total_loss.isfinite()
    trainer.save(path, save_optimizer=True)
    assert tiny.matched_share(tiny.detections(FasterRCNN.load(path, "cpu", "fp32")), tiny.detections(net)) == 1
    for other in (FasterRCNNTrainer(tiny.network(1)), trainer):
        other.load(path)
        assert len(other.optimizer.state) == sum(p.requires_grad for p in net.parameters())
