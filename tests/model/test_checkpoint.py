import os

import numpy as np
import pytest
import tiny
import torch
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
    assert torch.load(path, weights_only=True)["format_version"] == 1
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

    first, row = state["extractor.0.weight"], torch.tensor([-0.5537, 0.1427, 0.5290])
    first[0, 0, 0] = 0
    first *= (10.427**2 - row.square().sum()).sqrt() / first.norm()
    first[0, 0, 0] = row
    torch.save(state, path)
    net = FasterRCNN.load(path, class_names=["a", "b", "c"])
    assert net.preprocessor.convention == "imagenet" and net.class_names == ("a", "b", "c")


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

    good = model.checkpoint_of(tiny.network())
    cases = {
        "would run code": Payload(),
        "ImageNet VGG16 classifier": {"features.0.weight": torch.zeros(1)},
        "not a Faster R-CNN": {"weights": torch.zeros(1)},
        "holds a list": [1],
        "format version 2": good | {"format_version": 2},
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
