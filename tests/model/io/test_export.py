import json

import numpy as np
import pytest
import tiny
import torch
from torchvision_peer import seeded_peer

import model

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def run(session, image):
    xyxy, labels, scores = session.run(["xyxy", "labels", "scores"], {"image": image.transpose(1, 2, 0).copy()})
    return xyxy[:, [1, 0, 3, 2]], labels, scores


def assert_same_detections(session, net, size):
    image = tiny.picture(size=size)
    expected = [part[0] for part in net.predict([image])]
    assert len(expected[0]) > 0
    assert tiny.matched_share(expected, run(session, image)) >= 0.95


def test_vgg16_at_sizes_that_it_was_not_exported_at(narrow):
    net = tiny.network(class_names=["=1+1", "猫", "c"])
    graph = model.export_onnx(net)
    assert str(tiny.ROOT).encode() not in graph
    session = onnxruntime.InferenceSession(graph)
    for size in [(90, 120), (20, 20), (333, 201), (70, 300), (900, 700)]:
        assert_same_detections(session, net, size)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == ["=1+1", "猫", "c"]
    assert session.get_inputs()[0].shape == ["height", "width", 3]

    too_thin_for_a_cell = run(session, tiny.picture(size=(10, 2000)))
    assert [part.shape for part in too_thin_for_a_cell] == [(0, 4), (0,), (0,)]
    assert too_thin_for_a_cell[1].dtype == np.int64

    with torch.no_grad():
        net.head.score.bias[1] += 1
    with pytest.raises(ValueError, match="ONNX Runtime gave only"):
        model.io.export.verify(graph, net, 0.05, [tiny.picture().transpose(1, 2, 0).copy()])


def test_resnet50_fpn(tmp_path):
    torch.save(seeded_peer(v2=False).state_dict(), tmp_path / "peer.pth")
    net = model.FasterRCNN.load(tmp_path / "peer.pth", "cpu", "fp32", 128, 200)
    session = onnxruntime.InferenceSession(model.export_onnx(net))
    for size in [(90, 120), (333, 201), (30, 300)]:
        assert_same_detections(session, net, size)
