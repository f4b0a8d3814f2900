import json

import numpy as np
import pytest
import tiny
import torch
from torchvision_peer import seeded_peer

import model
from model.extensions.pyramid_models import TorchvisionPreprocessor
from model.io.export_sizes import ResizedSize

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def runtimes(graph):
    """Each takes an (H, W, 3) image to its boxes, labels and scores."""
    session, core = onnxruntime.InferenceSession(graph), pytest.importorskip("openvino").Core()
    compiled = core.compile_model(core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return {
        "ONNX Runtime": lambda image: session.run(None, {"image": image}),
        "OpenVINO": lambda image: compiled(image).to_tuple(),
    }


def assert_same_detections(graph, net, sizes, **tolerances):
    for name, run in runtimes(graph).items():
        for size in sizes:
            image = tiny.picture(size=size)
            xyxy, labels, scores = run(image.transpose(1, 2, 0).copy())
            expected, found = tiny.detections(net, image), (xyxy[:, [1, 0, 3, 2]], labels, scores)
            assert len(expected[0]) > 0
            assert tiny.matched_share(expected, found, **tolerances) >= 0.9, (name, size)


def test_vgg16_at_sizes_that_it_was_not_exported_at(narrow):
    net = tiny.network(class_names=["=1+1", "猫", "c"], min_size=320, max_size=500)  # on small maps, regions tie
    net.rpn.proposal_layer.min_size = 1
    graph = model.export_onnx(net)
    assert str(tiny.ROOT).encode() not in graph
    assert_same_detections(graph, net, [(90, 120), (50, 50), (333, 201), (140, 400), (900, 700)])
    session = onnxruntime.InferenceSession(graph)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == ["=1+1", "猫", "c"]
    assert session.get_inputs()[0].shape == ["height", "width", 3]
    inferred = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph)).graph.value_info
    assert onnx.TensorProto.DOUBLE not in {value.type.tensor_type.elem_type for value in inferred}

    for run in runtimes(graph).values():
        too_thin_for_a_cell = run(np.zeros((10, 6000, 3), np.uint8))
        assert [part.shape for part in too_thin_for_a_cell] == [(0, 4), (0,), (0,)]
        assert too_thin_for_a_cell[1].dtype == np.int64

    with torch.no_grad():
        net.head.score.bias[1] += 1
    with pytest.raises(ValueError, match="ONNX Runtime gave only"):
        model.io.export.verify(graph, net, 0.05, [tiny.picture().transpose(1, 2, 0)])


def test_finding_nothing_on_both_sides_is_no_proof(narrow, monkeypatch):
    monkeypatch.setattr(model.io.export, "swap_axes", lambda boxes: boxes)
    with pytest.raises(ValueError, match="ONNX Runtime gave only"):
        model.export_onnx(tiny.network(), 1, [tiny.picture().transpose(1, 2, 0)])


def test_resnet50_fpn(tmp_path):
    torch.save(seeded_peer(v2=False).state_dict(), tmp_path / "peer.pth")
    net = model.FasterRCNN.load(tmp_path / "peer.pth", "cpu", "fp32", 128, 200)
    assert_same_detections(model.export_onnx(net), net, [(90, 120), (333, 201), (30, 300)])


def spread_out(net):
    with torch.no_grad():
        net.rpn.score.weight *= 10
        net.head.score.weight *= 10
    return net


def test_resnet18_fpn_in_fp16_takes_half_the_room():
    torch.manual_seed(0)
    net = spread_out(model.FasterRCNNResNet18FPN(3, pretrained=False, min_size=128, precision="fp32"))
    graph = model.export_onnx(net, precision="fp16")
    assert len(graph) < 0.52 * sum(parameter.nbytes for parameter in net.parameters())
    with torch.no_grad():  # random weights are too near to ties for the rounding to go unnoticed
        for parameter in net.parameters():
            parameter.copy_(parameter.half() if parameter.numel() >= model.io.export.LARGE_WEIGHT else parameter)
    assert_same_detections(graph, net, [(90, 120), (375, 500)])


def test_a_timm_network_that_takes_tiles():
    pytest.importorskip("timm")
    torch.manual_seed(0)
    net = model.FasterRCNNTimmFPN(3, name="mobilenetv3_small_050", pretrained=False, precision="fp32")
    net.extractor.body.features.train()(torch.randn(8, 3, 64, 64))  # statistics, without which the maps fade
    net.extractor.body.features.eval()
    net.tile = 160
    assert_same_detections(model.export_onnx(spread_out(net)), net, [(160, 160), (90, 120)])


@pytest.mark.parametrize("preprocessor", [model.Preprocessor(600, 1000), TorchvisionPreprocessor(800, 1333)])
def test_integers_give_the_resized_sizes_to_the_pixel(preprocessor):
    short = torch.arange(1, 4000)
    longs = [
        short,
        short * 3 // 2,
        short * 2,
        short * 4 // 3 + 1,
        *(short * 0 + side for side in (720, 1281, 1333, 1920)),
    ]
    sizes = torch.cat([torch.stack([short, long], 1) for long in longs])
    assert torch.equal(torch.vmap(ResizedSize(preprocessor))(sizes), preprocessor.resized_sizes(sizes))
