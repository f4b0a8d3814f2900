"""The policy of `Graphs`, over a stand-in recorder; and, with a GPU, over CUDA's."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import get_ident

import numpy as np
import pytest
import tape
import tiny
import torch
from torch import nn
from torch.testing import assert_close

import model
from model.engine import graphs
from model.engine.training_batch import bucket
from trainer import FasterRCNNTrainer


@pytest.fixture(params=["cpu", "cuda"])
def device(request, narrow):
    if request.param == "cpu":
        request.getfixturevalue("tapes")
    elif tiny.DEVICE != "cuda" or not tiny.network().cuda().can_record():
        pytest.skip("needs a GPU with Triton")
    return request.param


def pair(make):
    """Two alike, of which the second runs without graphs."""
    replayed, eager = make(), make()
    getattr(eager, "faster_rcnn", eager).runtime.graphs.enabled = False
    return replayed, eager


def recorded(cache):
    return sum(recording is not None for recording in cache._shapes.values())


@pytest.mark.parametrize("use_adam", [False, True])
def test_replayed_steps_equal_eager_ones(device, use_adam):
    results, trainers = [], pair(lambda: tiny.trainer_without_sampling(tiny.network().to(device), use_adam=use_adam))
    for trainer in trainers:
        losses = []
        for step in range(8):
            trainer.optimizer.lr = 1e-3 / (1 + step)
            torch.manual_seed(step)
            if step == 5:
                trainer.load_state_dict({"faster_rcnn.head.score.bias": torch.ones(4)}, strict=False)
                trainer.faster_rcnn.extractor[28].weight.data.mul_(0.5)
                trainer.faster_rcnn.predict([tiny.picture()])
            batch = tiny.example(step, size=(96, 128 + 32 * (1 - step % 2)))
            losses.append(trainer.train_step(*batch, 1.0, [[90, 100 + step]]))
        results.append((losses, trainer.state_dict()))
    assert recorded(trainers[0].faster_rcnn.runtime.graphs.training) == 2
    assert_close(*results, **({"atol": 2e-3, "rtol": 1e-2} if device == "cuda" else {}))


def set_to(path, value):
    def change(root):
        *parents, name = path.split(".")
        for parent in parents:
            root = getattr(root, parent)
        setattr(root, name, value(root) if callable(value) else value)

    return change


PREDICTION_CHANGES = {
    "numpy number": set_to("nms_thresh", np.float32(0.9)),
    "threshold": set_to("score_thresh", 0.3),
    "count": set_to("rpn.proposal_layer.n_test_post_nms", np.int64(5)),
    "buffer": set_to("rpn.anchor_base", lambda rpn: rpn.anchor_base * 0.7),
    "layer": set_to("extractor.23", lambda _: nn.AvgPool2d(2)),
    "layer's setting": set_to("extractor.28.padding_mode", "replicate"),
    "parameter": set_to("head.score.bias", lambda layer: nn.Parameter(layer.bias.detach().flip(0) * 9)),
    "weights": lambda net: net.extractor[28].weight.data.mul_(0.5),
    "hook": lambda net: net.extractor[28].register_forward_hook(lambda _, x, y: y * 0.5),
    "hook on the model": lambda net: net.register_forward_hook(lambda _, x, y: (y[0] * 0, *y[1:])),
    "precision": set_to("runtime.precision", "fp16"),
}


@pytest.mark.parametrize("change", PREDICTION_CHANGES)
def test_a_prediction_follows_each_change(device, change):
    net, eager = pair(lambda: tiny.network().to(device))
    image = tiny.picture(size=(70, 110))
    before = [tiny.detections(net, image) for _ in range(3)][-1]
    assert recorded(net.runtime.graphs.prediction) == 1
    for each in (net, eager):
        PREDICTION_CHANGES[change](each)
    expected = tiny.detections(eager, image)
    assert tiny.matched_share(before, expected, iou=0.9999, score=0) < 1
    for _ in range(3):
        assert_close(tiny.detections(net, image), expected)


def test_numpy_thresholds_a_class_attribute_and_a_global_hook(tapes, monkeypatch):
    net, eager = pair(tiny.network)

    def assert_alike():
        for _ in range(3):
            assert_close(tiny.detections(net), tiny.detections(eager))

    assert_alike()
    monkeypatch.setattr(model.FasterRCNN, "nms_thresh", 0.8)
    assert_alike()
    with nn.modules.module.register_module_forward_hook(lambda layer, x, y: y * 0.9 if type(layer) is nn.ReLU else y):
        assert_alike()
    for thresh in np.linspace(0.1, 0.8, 8, dtype=np.float32):
        net.nms_thresh = eager.nms_thresh = thresh
        assert_alike()
    count = len(tapes)
    net.nms_thresh = np.float32(0.8)  # equal, though another object
    assert_alike()
    assert len(tapes) == count == 10


class Weighted(model.RandomSampler):
    def __init__(self):
        super().__init__(8, 0.25)
        self.options, self._power, self._table = {"weight": 1.0}, 1, np.ones(1)

    def _sample_neg(self, assign_result):
        return (self.options["weight"] * float(self._table[0]) * (assign_result.max_overlaps - 0.2)) ** self._power


STEP_CHANGES = {
    "dropout": set_to("faster_rcnn.head.classifier.2.p", 0.9),
    "mode": lambda trainer: trainer.faster_rcnn.head.eval(),
    "dict": lambda trainer: trainer.proposal_target_creator.sampler.options.update(weight=-1.0),
    "private": set_to("proposal_target_creator.sampler._power", 2),
    "array": lambda trainer: trainer.proposal_target_creator.sampler._table.fill(-1),
    "sigma": set_to("roi_sigma", 3),
    "clip": set_to("optimizer.clip_norm", 0.01),
    "decay": lambda trainer: trainer.optimizer.param_groups[0].update(weight_decay=5.0),
    "frozen": lambda trainer: trainer.faster_rcnn.rpn.requires_grad_(False),
    "thawed": lambda trainer: trainer.requires_grad_(True),
    "state": lambda trainer: trainer.optimizer.load_state_dict(copy.deepcopy(trainer.optimizer.state_dict())),
}


@pytest.mark.parametrize("change", STEP_CHANGES)
def test_a_step_follows_each_change(tapes, change):
    results = []
    for trainer in pair(lambda: FasterRCNNTrainer(tiny.network(use_drop=True), lr=0.01, sampler=Weighted())):
        torch.manual_seed(0)
        losses = [trainer.train_step(*tiny.example(size=(64, 80))) for _ in range(3)]
        STEP_CHANGES[change](trainer)
        losses += [trainer.train_step(*tiny.example(size=(64, 80))) for _ in range(3)]
        results.append((losses, trainer.state_dict(), trainer.optimizer.state_dict()["tensors"]))
    assert [one.replays for one in tapes] == [1, 1]
    assert_close(*results)


def test_python_that_must_run_is_never_recorded(tapes):
    calls = []

    class Counting(nn.Module):
        def forward(self, x):
            calls.append(1)
            return x

    class Annealed(model.RandomSampler):
        calls = 0

        def _sample_pos(self, assign_result):
            self.calls += 1
            return super()._sample_pos(assign_result)

    net, trainer = tiny.network(), FasterRCNNTrainer(tiny.network(), sampler=Annealed(16, 0.5))
    net.extractor.append(Counting())
    for _ in range(4):
        tiny.detections(net)
        trainer.train_step(*tiny.example())
    assert len(calls) == trainer.proposal_target_creator.sampler.calls == 4 and not tapes


def test_a_subclass_and_torchvisions_layers_are_recorded(tapes):
    class Mine(model.FasterRCNNVGG16):
        def __init__(self):
            super().__init__(3, pretrained=False, min_size=64)
            self.extractor.append(model.engine.step.FrozenBatchNorm2d(16))

    net = Mine()
    for _ in range(2):
        tiny.detections(net)
    assert len(tapes) == 1


def test_a_model_with_graphs_is_freed_without_the_collector(tapes):
    trainer = FasterRCNNTrainer(tiny.network())
    for _ in range(2):
        trainer.train_step(*tiny.example())
        tiny.detections(trainer.faster_rcnn)
    gc.collect()
    gc.disable()
    try:
        runtime = weakref.ref(trainer.faster_rcnn.runtime)
        del trainer
        assert len(tapes) == 2 and runtime() is None
    finally:
        gc.enable()


def double(x):
    return [x * 2]


def meet(cache, *lengths, function=double):
    for length in lengths:
        assert cache.run(function, [torch.ones(length)], [])[0].tolist() == [2] * length


def test_a_larger_shape_restarts_the_pool_and_smaller_ones_share_its_buffer(tapes):
    cache = graphs.Graphs("work", repeatable=True)
    meet(cache, 200, 200, 100, 100)
    first = weakref.ref(cache._recorder)
    assert recorded(cache) == 2
    meet(cache, 900, 900)
    assert recorded(cache) == 1 and first() is None
    meet(cache, 200, 100, 900, 200)
    assert recorded(cache) == 3 and len(tapes) == 5
    assert {recording.inputs[0].data_ptr() for recording in cache._shapes.values()} == {cache.buffer.data_ptr()}


def test_scoring_leaves_the_training_graphs_alone(tapes):
    both = graphs.ModelGraphs()
    for _ in range(4):
        meet(both.training, *range(44, 0, -1))
        meet(both.prediction, *range(117, 0, -1))
    assert len(tapes) == 44 + 117


def test_past_the_limit_the_least_recently_used_graph_goes(tapes, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_SHAPES", 4)
    cache = graphs.Graphs("work", repeatable=False)
    for length in range(19, 0, -1):
        meet(cache, 20, length, length)
    assert recorded(cache) == 4 and len(tapes) == 20
    alive = [weakref.ref(one) for one in tapes]
    tapes.clear()
    assert sum(one() is not None for one in alive) == 4


def test_a_very_large_batch_is_not_recorded(tapes, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_VALUES", 10)
    meet(graphs.Graphs("work", repeatable=True), 11, 11, 11, 10, 10)
    assert len(tapes) == 1


def test_the_thread_that_records_has_just_warmed_up(tapes):
    cache, threads = graphs.Graphs("work", repeatable=False), []

    def noting(x):
        threads.append(get_ident())
        return double(x)

    meet(cache, 3, function=noting)
    with ThreadPoolExecutor(1) as other:
        other.submit(meet, cache, 3, function=noting).result()
    meet(cache, 3, function=noting)
    assert len(threads) == 3 and threads[0] != threads[1] == threads[2] and tapes[0].replays == 1


def failing_capture(recorder, function):
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nand a paragraph of advice")


def full_pool(recorder, function):
    raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize(("record", "works"), [(failing_capture, 2), (full_pool, 2), (lambda *_: lambda: None, 1)])
def test_a_failed_or_wrong_recording_falls_back_with_one_line(tapes, monkeypatch, notices, record, works):
    monkeypatch.setattr(tape.Recorder, "record", record)
    results = []
    for trainer in pair(lambda: FasterRCNNTrainer(tiny.network())):
        torch.manual_seed(0)
        results.append([tiny.detections(trainer.faster_rcnn) for _ in range(4)])
        if works == 2:
            results[-1] += [trainer.train_step(*tiny.example()) for _ in range(4)] + [trainer.state_dict()]
    assert_close(*results)
    assert len(notices()) == works and all("without CUDA graphs" in line and "\n" not in line for line in notices())


def test_ground_truths_are_padded_to_a_few_sizes():
    sizes = [bucket(count, torch.device("cuda")) for count in (0, 1, 16, 17, 64, 65, 1000, 10_000)]
    assert sizes == [0, 16, 16, 64, 64, 256, 1024, 16_384]
