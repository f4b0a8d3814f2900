"""Whatever route a write takes, the next call computes with the present weights."""

import copy
import ctypes
import io
import pickle
import threading

import pytest
import tiny
import torch
from torch.testing import assert_close

from model import FasterRCNN
from model.ops import writes
from trainer import FasterRCNNTrainer

pytestmark = pytest.mark.usefixtures("narrow")
PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "bf16", *["int8"] * tiny.HAS_INT8])


def fused_optimiser(weight):
    weight.grad = torch.ones_like(weight)
    torch.optim.SGD([weight], lr=0.02, fused=True).step()


# What is taken before the first prediction, and the write that is made with it afterwards.
ROUTES = {
    "in place": (lambda weight: weight, lambda weight: weight.detach().mul_(0.5)),
    "data": (lambda weight: weight, lambda weight: weight.data[2, 3].fill_(3)),
    "new data": (lambda weight: weight, lambda weight: setattr(weight, "data", weight.data * 0.5)),
    "earlier data": (lambda weight: weight.data, lambda data: data.lerp_(torch.zeros_like(data), 0.5)),
    "foreach": (lambda weight: [weight.data], lambda handles: torch._foreach_mul_(handles, 0.5)),
    "numpy": (lambda weight: weight, lambda weight: weight.detach().numpy().__imul__(0.5)),
    "earlier numpy": (lambda weight: weight.detach().numpy(), lambda array: array.__imul__(0.5)),
    "shared memory": (lambda weight: weight.share_memory_().data, lambda data: data.mul_(0.5)),
    "fused optimiser": (lambda weight: weight, fused_optimiser),
}


def assert_current(net):
    assert_close(tiny.detections(net), tiny.detections(copy.deepcopy(net)), atol=0, rtol=0)


@PRECISIONS
@pytest.mark.parametrize("route", ROUTES)
def test_a_write_by_any_route_is_seen(precision, route):
    net, (take, write) = tiny.network(0, precision), ROUTES[route]
    for weight in (net.extractor[28].weight, net.head.classifier[0].weight):
        handle = take(weight)
        with torch.inference_mode():
            before = tiny.detections(net)
        write(handle)
        assert tiny.matched_share(before, tiny.detections(net), score=0) < 1
        assert_current(net)
    assert all(type(p) is torch.nn.Parameter and p.dtype == torch.float32 for p in net.parameters())


def test_reading_makes_no_new_edition_and_moves_nothing():
    net = tiny.network(0, "bf16")
    addresses = [p.data_ptr() for p in net.parameters()]
    editions, held = [writes.edition(p) for p in net.parameters()], net.state_dict()
    tiny.detections(net)
    assert [writes.edition(p) for p in net.parameters()] == editions
    torch.save(held, io.BytesIO())
    assert [p.data_ptr() for p in net.parameters()] == addresses


@PRECISIONS
def test_layers_shared_with_a_model_that_trains(precision):
    learner, watcher = tiny.network(0, "bf16"), tiny.network(1, precision)
    watcher.extractor = learner.extractor
    trainer = FasterRCNNTrainer(learner, lr=0.05)
    for step in range(2):
        tiny.detections(watcher)
        trainer.train_step(*tiny.example(step))
        assert_current(learner)
        assert_current(watcher)


def test_a_data_edit_between_forward_and_backward():
    net = tiny.network()
    tiny.detections(net)
    loss = FasterRCNNTrainer(net)(*tiny.example()).total_loss
    for parameter in net.parameters():
        parameter.data.clamp_(-1, 1)
    loss.backward()
    assert net.head.classifier[0].weight.grad.any()
    assert_close(tiny.detections(net), tiny.detections(pickle.loads(pickle.dumps(net))))


def test_loading_and_saving_while_another_thread_predicts(tmp_path):
    net, stop = tiny.network(0, "bf16"), threading.Event()
    others = [tiny.network(seed, "bf16") for seed in range(4)]
    right, seen = [tiny.detections(other)[2].tolist() for other in others], []

    def predict():
        while not stop.is_set():
            seen.append(tiny.detections(net)[2].tolist())
            stop.wait(0.001)

    thread = threading.Thread(target=predict)
    thread.start()
    try:
        for other in others:
            net.load_state_dict(other.state_dict())
            FasterRCNNTrainer(net).save(tmp_path / "saved.pt")
            assert_close(torch.load(tmp_path / "saved.pt")["model"], dict(other.state_dict()), atol=0, rtol=0)
            assert_close(tiny.detections(net), tiny.detections(other))
    finally:
        stop.set()
        thread.join()
    assert seen and all(scores in right for scores in seen)
    assert FasterRCNN.load(tmp_path / "saved.pt").n_class == 4


def test_a_write_to_a_bare_address_is_seen_once_it_is_noted():
    weight = torch.ones(4)
    address, before = weight.data_ptr(), writes.edition(weight)
    ctypes.memset(address, 0, weight.nbytes)  # as a replayed graph writes
    assert writes.edition(weight) == before and not weight.any()
    writes.note_write(weight)
    assert writes.edition(weight) != before
