"""Memory runs out at each stage. Results stay right, or one line says what to lower."""

import json
import subprocess
import sys
import weakref
from importlib.util import find_spec

import pytest
import tiny
import torch
from torch.testing import assert_close

import model
from model.engine import StepTooLarge, graphs, prediction
from model.engine.memory import OutOfMemory
from trainer import FasterRCNNTrainer

pytestmark = pytest.mark.usefixtures("narrow")
STAGES = {
    "batch": (model.engine.network.Network, "pad"),
    "forward": (model.ops, "roi_pool"),
    "backward": (torch.autograd, "grad"),
    "replay": (graphs, "copy_all"),
}


def run_out(monkeypatch, owner, name, when):
    """Returns weak references to what each failed call held, which must be gone before the next one."""
    function, held = getattr(owner, name), []

    def failing(*arguments, **options):
        assert not any(tensor() is not None for tensor in held)
        if when(*arguments):
            activations = torch.zeros(1)
            held.append(weakref.ref(activations))
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate\n2 GiB")
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, failing)
    return held


def holds_graphs(net):
    return any(cache.buffer is not None for cache in (net.runtime.graphs.training, net.runtime.graphs.prediction))


@pytest.mark.parametrize("stage", STAGES)
def test_a_step_drops_the_graphs_and_is_taken_once(tapes, monkeypatch, notices, stage):
    results = []
    for short in (False, True):
        trainer = tiny.trainer_without_sampling(net := tiny.network())
        net.extractor.append(torch.nn.BatchNorm2d(16))
        for _ in range(2):
            trainer.train_step(*tiny.example())
            tiny.detections(net)
        if short:
            failures = run_out(monkeypatch, *STAGES[stage], lambda *_, net=net: holds_graphs(net))
        losses = [trainer.train_step(*tiny.example(size=(96, 128 if stage == "replay" else 112))) for _ in range(2)]
        results.append((losses, trainer.state_dict()))
    assert_close(*results, atol=1e-4, rtol=1e-3)
    assert len(failures) == 2 and notices() == ["training goes on without CUDA graphs, since memory ran out"]


def test_a_step_that_cannot_fit_changes_nothing_and_says_what_to_lower(monkeypatch):
    trainer = FasterRCNNTrainer(tiny.network())
    before = {key: value.clone() for key, value in trainer.state_dict().items()}
    run_out(monkeypatch, *STAGES["backward"], lambda *_: True)
    with pytest.raises(StepTooLarge, match=r"^cpu ran out of memory while training; lower --batch-size[^\n]*$"):
        trainer.train_step(*tiny.example())
    assert_close(trainer.state_dict(), before, atol=0, rtol=0)


def test_half_an_update_is_never_repeated(tapes, monkeypatch):
    trainer = FasterRCNNTrainer(tiny.network(), use_adam=True)
    for _ in range(2):
        tiny.detections(trainer.faster_rcnn)
    failures = run_out(monkeypatch, model.ops, "in_chunks", lambda weight, *_: weight.dim() == 1)
    with pytest.raises(OutOfMemory, match="lower --batch-size") as error:
        trainer.train_step(*tiny.example())
    assert len(failures) == 1 and not isinstance(error.value, StepTooLarge)


def test_a_prediction_drops_the_graphs_then_shrinks_its_batch_then_gives_advice(tapes, monkeypatch, notices):
    net, images = tiny.network(), [tiny.picture(seed) for seed in range(8)]
    expected = [tiny.detections(net, image) for image in images]
    monkeypatch.setattr(prediction, "largest_batch", lambda device: 8)
    room = 2
    failures = run_out(monkeypatch, *STAGES["forward"], lambda x, *_: len(x) > room or holds_graphs(net))
    for _ in range(2):
        found = list(zip(*net.predict(images), strict=True))
        assert all(tiny.matched_share(*both) == 1 for both in zip(expected, found, strict=True))
    assert len(failures) == 3
    assert [line[-11:] for line in notices()] == ["ory ran out", "4 at a time", "2 at a time"]
    room = 0
    with pytest.raises(torch.OutOfMemoryError, match=r"one image of 128x96; lower --min-size"):
        net.predict(images)


def test_another_error_is_not_taken_for_memory(monkeypatch):
    monkeypatch.setattr(model.ops, "roi_pool", lambda *_: torch.zeros(2) @ torch.zeros(3))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        tiny.detections(tiny.network())
    with pytest.raises(RuntimeError) as error:
        torch.empty(1 << 58)
    assert model.ops.is_out_of_memory(error.value)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_the_simulated_peaks_over_voc2007():
    command = [sys.executable, tiny.ROOT / "benchmarks/gpu_memory.py", "--json"]
    peaks = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert 1.3 < peaks["paper"] <= 4 and 0.8 < peaks["eval"] <= 3 and peaks["paper"] < peaks["fast"] <= 5
