"""What CUDA graphs need of a step, shown without a GPU; and, with one, that a replayed step equals an eager one."""

import copy

import pytest
import tiny
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import model
from model import graphs
from model.training_batch import bucket
from trainer import FasterRCNNTrainer

meta_device = pytest.importorskip("meta_device", reason="needs Triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class NoHostData(TorchDispatchMode):
    """A graph cannot hold a copy from the host either."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert all(x.is_meta or x.dim() == 0 for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)), func
        assert func is not torch.ops.aten.lift_fresh.default
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("backbone", "sampler"),
    [("resnet50-fpn", "RandomSampler"), *(("vgg16", name) for name in model.samplers.SAMPLERS)],
)
def test_step_and_prediction_never_wait_for_the_host(monkeypatch, backbone, sampler):
    meta_device.use_kernels_on_meta(monkeypatch.setattr)
    with torch.device("meta"):
        net = model.BACKBONES[backbone](pretrained=False, precision="fp16").to("meta")
    trainer, batch = FasterRCNNTrainer(net, clip_norm=10, sampler={"type": sampler}), meta_device.meta_batch()
    trainer.train_step(*batch)
    with NoHostData():
        assert trainer.train_step(*batch).total_loss.is_meta
        with torch.no_grad(), net.runtime.weights.in_use():
            assert net.eval().detect(batch[0], batch[4], batch[4], 0.05)[0].shape[::2] == (2, 6)


def test_a_step_on_the_kernels_equals_one_on_torchvision(narrow, monkeypatch):
    trainers = [tiny.trainer_without_sampling(tiny.network().to(tiny.DEVICE)) for _ in range(2)]
    losses = []
    for trainer, on_kernels in zip(trainers, (False, True), strict=True):
        monkeypatch.setattr(model.backends, "uses_kernels", lambda x, on_kernels=on_kernels: on_kernels)
        trainer.faster_rcnn.rpn.proposal_layer.n_train_post_nms = 10
        losses.append(trainer.train_step(*tiny.example(size=(64, 80)), 1.0, [[55, 70]]))
    assert_close(*losses)
    assert_close(*(trainer.faster_rcnn.state_dict() for trainer in trainers))


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it notes the operators, undoes their writes, and replays them on the same tensors."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        for argument, value in zip(func._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(x, x.clone()) for x in tree_leaves(value)]
        result = func(*args, **kwargs or {})
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self.calls.append((func, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if torch.is_tensor(old) and new is not None:
                    old.data.copy_(new)


@pytest.fixture
def taped(monkeypatch):
    """Graphs on the CPU. The backend's operations wait for the host, so each is hidden in one operator."""
    library = torch.library.Library("taped", "FRAGMENT")
    schemas = {
        "nms": "(Tensor boxes, Tensor valid, float thresh, int limit) -> Tensor",
        "zero_padding_": "(Tensor(a!) x, Tensor sizes) -> ()",
    }
    for name, schema in schemas.items():
        library.define(name + schema)
        library.impl(name, getattr(model.portable_ops, name), "CPU")
        monkeypatch.setattr(model.portable_ops, name, getattr(torch.ops.taped, name))
    tapes = []

    def record(self, function, inputs):
        with torch.random.fork_rng([]), Tape() as tape:
            outputs = function(*inputs)
        for tensor, before in reversed(tape.overwritten):
            tensor.data.copy_(before)
        tapes.append(tape)
        return graphs.Recording(tape.replay, inputs, outputs)

    monkeypatch.setattr(graphs, "can_record", lambda x: True)
    monkeypatch.setattr(graphs.Graphs, "_record", record)
    yield tapes
    library._destroy()


def assert_replay_equals_eager(device, use_adam=False, **tolerance):
    eager = tiny.trainer_without_sampling(tiny.network().to(device), use_adam=use_adam)
    replayed = copy.deepcopy(eager)
    eager.faster_rcnn.runtime.graphs.enabled = False
    results = []
    for trainer in (eager, replayed):
        losses = []
        for step in range(8):
            trainer.optimizer.lr = 1e-3 / (1 + step)
            torch.manual_seed(step)
            if step == 5:
                trainer.load_state_dict({"faster_rcnn.head.score.bias": torch.ones(4)}, strict=False)
            trainer.roi_sigma = 2 if step == 7 else 1
            losses.append(
                trainer.train_step(*tiny.example(step, size=(96, 128 + 32 * (step % 2))), 1.0, [[90, 100 + step]])
            )
        results.append((losses, trainer.state_dict()))
    assert replayed.faster_rcnn.runtime.graphs.enabled
    assert_close(*results, **tolerance)


@pytest.mark.parametrize("use_adam", [False, True])
def test_taped_steps_equal_eager_ones(narrow, taped, use_adam):
    assert_replay_equals_eager("cpu", use_adam)
    assert len(taped) == 2


@needs_gpu
def test_replayed_steps_equal_eager_ones(narrow):
    assert_replay_equals_eager("cuda", atol=1e-3, rtol=1e-3)


@needs_gpu
def test_replayed_predictions_equal_eager_ones_and_follow_thresholds(narrow):
    net, images = tiny.network().cuda(), [tiny.picture(seed) for seed in range(3)]
    eager = copy.deepcopy(net)
    eager.runtime.graphs.enabled = False
    for nms_thresh in (0.3, 0.3, 0.3, 0.6):
        net.nms_thresh = eager.nms_thresh = nms_thresh
        assert_close(net.predict(images), eager.predict(images))
    assert net.runtime.graphs.enabled


def test_a_failed_recording_falls_back_and_says_so(monkeypatch):
    def fail(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(graphs, "can_record", lambda x: True)
    monkeypatch.setattr(graphs.Graphs, "_record", fail)
    cache, x = graphs.Graphs(), torch.ones(1)
    cache.run(lambda x: [x + 1], (), x)
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        assert cache.run(lambda x: [x + 1], (), x) == [2]
    assert not cache.enabled


def test_the_number_of_graphs_is_bounded(monkeypatch):
    monkeypatch.setattr(graphs, "can_record", lambda x: True)
    cache = graphs.Graphs()
    for length in range(3 * graphs.MAX_SHAPES):
        cache.run(lambda x: [x], (), torch.ones(length))
    assert len(cache._recordings) <= graphs.MAX_SHAPES


def test_ground_truths_are_padded_to_a_few_sizes():
    sizes = [bucket(count, torch.device("cuda")) for count in (0, 1, 16, 17, 64, 65, 1000, 10_000)]
    assert sizes == [0, 16, 16, 64, 64, 256, 1024, 16_384]
