"""The GPU's branches with no GPU: on meta tensors, which catch a wait, and on fake CUDA ones, which catch a stray."""

from contextlib import ExitStack, nullcontext
from unittest import mock

import pytest
import tiny
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import model
from model.engine import devices, prediction, recorder
from trainer import FasterRCNNTrainer

pytest.importorskip("triton")
from benchmarks import meta_device


class NoHostData(TorchDispatchMode):
    """A graph cannot hold a copy from the host either."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert all(x.is_meta or x.dim() == 0 for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)), func
        assert func is not torch.ops.aten.lift_fresh.default
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("backbone", "sampler"),
    [("resnet50-fpn", "RandomSampler"), *(("vgg16", name) for name in model.sampler.SAMPLERS)],
)
def test_step_and_prediction_never_wait_for_the_host(monkeypatch, backbone, sampler):
    meta_device.use_kernels_on_meta(monkeypatch.setattr)
    net = meta_device.network(backbone, "fp16")
    trainer, batch = FasterRCNNTrainer(net, clip_norm=10, sampler={"type": sampler}), meta_device.training_batch()
    trainer.train_step(*batch)
    with NoHostData():
        assert trainer.train_step(*batch).total_loss.is_meta
        with torch.no_grad():
            assert net.eval().detect(batch[0], batch[4], batch[4], 0.05)[0].shape[::2] == (2, 6)


def test_a_step_on_the_kernels_equals_a_plain_one(narrow, monkeypatch):
    if tiny.DEVICE == "cpu":
        kernels = {name: function for name, function in meta_device.OPERATIONS.items() if name != "conv"}
        monkeypatch.setattr(model.ops, "fastest", lambda *_: model.ops.Choice(model.ops.Backend(**kernels)))
    results = []
    for plain in (False, True):
        trainer = tiny.trainer_without_sampling(net := tiny.network().to(tiny.DEVICE))
        net.runtime.plain, net.rpn.proposal_layer.n_train_post_nms = plain, 10
        results.append((trainer.train_step(*tiny.example(size=(64, 80)), 1.0, [[55, 70]]), net.state_dict()))
    assert_close(*results, atol=1e-4, rtol=1e-4)


class Recorder:
    """Runs the function once, as a capture does."""

    def __init__(self, device):
        assert device == torch.device("cuda:1")

    def record(self, function):
        function()
        return lambda: None


@pytest.fixture
def fake_cuda(request):
    """Yields whether cuDNN could use TF32 during each backward pass."""
    if not torch.version.cuda or tiny.DEVICE == "cuda":
        pytest.skip("needs a CUDA build of torch, and no GPU")
    tf32 = []

    def grad(outputs, inputs, *_, **__):  # the real one needs a driver
        tf32.append(torch.backends.cudnn.conv.fp32_precision)
        return [torch.empty_like(x) for x in inputs]

    def prove(operation, backend, device, dtype, coarse):
        assert all(
            x.device == device
            for x in model.ops.proofs.CASES[operation](backend, model.ops.proofs.Inputs(device, dtype))
        )

    patches = {
        "torch.autograd.grad": grad,
        "torch.cudnn_convolution_relu": meta_device.conv_relu,
        "torch.cudnn_convolution_add_relu": meta_device.conv_add_relu,
        "torch.cuda.get_device_capability": lambda *_: request.param,
        "torch.cuda.is_bf16_supported": lambda *_, **__: True,
        "torch.cuda.amp.common.amp_definitely_not_available": lambda: False,  # or autocast turns itself off
        "torch.cuda.device_of": nullcontext,
        "model.ops.choice.prove": prove,
        "model.engine.graphs.agree": lambda *_: True,
        "model.ops.layers.is_ordinary": lambda tensor: True,  # fake ones are a subclass
        "model.ops.is_ordinary": lambda tensor: True,
        "torch._C._data_address": lambda tensor: 0,
    }
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(name, value))
        stack.enter_context(mock.patch.object(type(model.ops.kernels.maps.max_pool_kernel), "run"))
        stack.enter_context(mock.patch.dict(recorder.RECORDERS, cuda=Recorder))
        for cached in (model.ops.fastest, devices.fastest_dtype):
            stack.callback(cached.cache_clear)
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        yield tf32


@pytest.mark.parametrize(
    ("fake_cuda", "backbone", "precision"),
    [((9, 0), "vgg16", "bf16"), ((7, 5), "resnet50-fpn", "fp16"), ((6, 1), "vgg16", "fp32")],
    indirect=["fake_cuda"],
)
def test_both_models_on_a_second_gpu(fake_cuda, notices, backbone, precision):
    with torch.device("cuda:1"):
        net = model.BACKBONES[backbone](pretrained=False)
        sizes = torch.ones(1, 2, dtype=torch.int64)
        batch = torch.empty(1, 3, 96, 128), torch.empty(1, 3, 4), torch.empty(1, 3).long(), torch.ones(1), sizes
    assert all(word in net.describe_paths() for word in ("cuda:1", precision, "Triton", "cuDNN", "CUDA graphs"))
    fake_cuda.clear()
    trainer = FasterRCNNTrainer(net)
    for _ in range(3):
        assert trainer.train_step(*batch).total_loss.device == net.device
    assert fake_cuda == ["ieee" if precision == "fp32" else "tf32"] * 3  # twice eagerly, and once to record
    for _ in range(3):
        with torch.no_grad():
            outputs = prediction.detect_batch(net.eval(), batch[0], torch.stack([sizes, sizes], 1), 0.05)
        assert [x.device for x in outputs] == [net.device] * 2
    assert net.runtime.graphs.prediction.buffer is not None and not notices()
