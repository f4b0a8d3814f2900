"""Whatever a user does to the modules, the fast path gives what the plain path gives."""

import random
import warnings

import pytest
import tiny
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from model import ops
from trainer import FasterRCNNTrainer

pytestmark = pytest.mark.usefixtures("narrow")


class Doubling(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


def swap_conv(net, rng):
    index = rng.choice([12, 14, 19, 26, 28])
    options = [
        {"padding": 2, "dilation": 2},
        {"padding": "same"},
        {"padding": 1, "bias": False},
        {"padding": 1, "groups": 2},
    ]
    net.extractor[index] = rng.choice([nn.Conv2d, Doubling])(16, 16, 3, **rng.choice(options))


def swap_pool(net, rng):
    pools = [nn.AvgPool2d(2), nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(2, ceil_mode=True)]
    net.extractor[rng.choice([4, 9, 16, 23])] = rng.choice(pools)


def swap_activation(net, rng):
    layers, index = rng.choice([(net.extractor, rng.choice([1, 13, 15, 29])), (net.head.classifier, 1)])
    layers[index] = rng.choice([nn.LeakyReLU(0.2), nn.Identity(), nn.ReLU(inplace=True), nn.Softplus(4)])


def tie(net, rng):
    if "weight" in net.extractor[24]._parameters and "weight" in net.extractor[21]._parameters:
        net.extractor[24].weight = net.extractor[21].weight


def any_module(net, rng):
    layers = [module for module in net.modules() if type(module) in (nn.Conv2d, nn.Linear, nn.ReLU, nn.MaxPool2d)]
    return rng.choice(layers)


def any_layer(net, rng):
    return rng.choice([m for m in net.modules() if type(m) in (nn.Conv2d, nn.Linear) and "weight" in m._parameters])


def own_forward(net, rng):
    layer = any_layer(net, rng)
    layer.forward = lambda x: type(layer).forward(layer, x) * 0.9


def old_weight_norm(net, rng):
    with warnings.catch_warnings(action="ignore"):
        nn.utils.weight_norm(any_layer(net, rng))


EDITS = [
    *(swap_conv, swap_pool, swap_activation, tie, own_forward, old_weight_norm),
    lambda net, rng: any_module(net, rng).register_forward_hook(lambda module, inputs, output: output * 0.8),
    lambda net, rng: any_module(net, rng).register_forward_pre_hook(lambda module, inputs: inputs[0] * 1.1),
    lambda net, rng: any_layer(net, rng).weight.requires_grad_().register_hook(lambda grad: grad * 3),
    lambda net, rng: prune.l1_unstructured(any_layer(net, rng), "weight", 0.3),
    lambda net, rng: parametrizations.weight_norm(any_layer(net, rng)),
    lambda net, rng: any_layer(net, rng).requires_grad_(rng.random() < 0.5),
    lambda net, rng: any_layer(net, rng).weight.data.mul_(0.9),
    lambda net, rng: (layer := any_layer(net, rng)).load_state_dict(
        {k: v * 1.1 for k, v in layer.state_dict().items()}
    ),
    lambda net, rng: setattr(layer := any_layer(net, rng), "weight", nn.Parameter(layer.weight.detach() * 0.9)),
    lambda net, rng: net.to(memory_format=rng.choice([torch.channels_last, torch.contiguous_format])),
]


@pytest.mark.parametrize("graphs", [False, True], ids=["eager", "graphs"])
@pytest.mark.parametrize("seed", range(12))
def test_random_edits(request, seed, graphs):
    if graphs:
        request.getfixturevalue("tapes")
    fast, plain = trainers = [tiny.trainer_without_sampling(tiny.network(seed), lr=0.003) for _ in range(2)]
    plain.faster_rcnn.runtime.plain = True
    batch = *tiny.example(seed, size=(64, 96)), 1.0, [[61, 77]]
    for turn in range(4):
        results = []
        for trainer in trainers:
            net, rng = trainer.faster_rcnn, random.Random(100 * seed + turn)
            net.rpn.proposal_layer.n_train_post_nms = 20
            torch.manual_seed(turn)
            if turn:
                EDITS[(3 * seed + turn) % len(EDITS)](net, rng)
            losses = [trainer.train_step(*batch) for _ in range(3 if graphs else 1)]
            results.append((losses, [tiny.detections(net) for _ in range(3 if graphs else 1)][-1]))
        assert_close(results[0][0], results[1][0], atol=1e-3, rtol=1e-3)
        assert_close(fast.faster_rcnn.state_dict(), plain.faster_rcnn.state_dict(), atol=1e-4, rtol=1e-3)
        assert not len(results[0][1][0]) or tiny.matched_share(results[0][1], results[1][1], 0.97, 0.003) > 0.9


def test_a_hook_gets_its_layers_own_output():
    net, seen = tiny.network(), {}
    layers = [net.extractor[0], net.extractor[28], net.rpn.conv1, net.head.classifier[0]]
    for layer in layers:
        layer.register_forward_hook(lambda layer, inputs, output: seen.update({layer: (inputs[0], output)}))
    tiny.detections(net)
    for layer in layers:
        x, output = seen[layer]
        assert_close(output, type(layer).forward(layer, x))
        assert output.min() < 0


@torch.no_grad()
def test_swaps_and_slices_give_what_sequential_gives():
    net, x = tiny.network(), torch.randn(1, 3, 70, 90)
    net.extractor[23] = nn.MaxPool2d(3, 1, 1)
    for layers in (net.extractor, net.extractor[:15], net.extractor[:17]):
        expected = nn.Sequential(*layers)(x)
        with net.running():
            assert_close(layers(x), expected)
            padded = layers(nn.functional.pad(x, (0, 38, 0, 26)), torch.tensor([[70, 90]]))
        assert_close(padded[..., : expected.shape[2], : expected.shape[3]], expected)
        assert_close(padded.abs().sum(), expected.abs().sum())


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (2, 3, 1), (3, 1, 0)])
def test_sizes_after_a_pool_are_torchs(window, ceil_mode):
    pool, lengths = nn.MaxPool2d(*window, ceil_mode=ceil_mode), torch.arange(3, 20)
    expected = [pool(torch.zeros(1, length, length)).shape[1] for length in lengths]
    assert ops.masks.sizes_after_window(pool, lengths).tolist() == expected


def test_an_in_place_layer_after_a_pool():
    net = tiny.network()
    net.extractor.insert(17, nn.Dropout2d(inplace=True))
    assert FasterRCNNTrainer(net).train_step(*tiny.example()).total_loss.isfinite()


def test_a_pruned_layer_learns_and_loads():
    net = tiny.network(0, "bf16")
    layer = prune.l1_unstructured(net.extractor[28], "weight", 0.5)
    before, found = {key: value.clone() for key, value in net.state_dict().items()}, tiny.detections(net)
    FasterRCNNTrainer(net, lr=0.01, weight_decay=0).train_step(*tiny.example())
    moved = layer.weight_orig != before["extractor.28.weight_orig"]
    assert moved.any() and not moved[layer.weight_mask == 0].any()
    net.load_state_dict(before)
    assert_close(tiny.detections(net), found)


def test_activation_checkpointing_gives_the_same_gradients():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[0], x, use_reentrant=False)

    grads = []
    for wrap in (Checkpointed, nn.Sequential):
        net = tiny.network()
        weight, net.extractor = net.extractor[28].weight, wrap(net.extractor)
        grads.append(torch.autograd.grad(tiny.trainer_without_sampling(net)(*tiny.example()).total_loss, weight))
    assert_close(*grads)


def test_grad_cam_from_a_library():
    attr = pytest.importorskip("captum.attr")
    net, x = tiny.network().eval(), tiny.example()[0]

    def best_logits(x):
        return net(x)[1].amax(0, keepdim=True)

    heat = attr.LayerGradCam(best_logits, net.extractor[28]).attribute(x, target=1)
    own = net.extractor[:29](x).detach().requires_grad_()
    features = own.relu()
    logits = net.head(features, *net.rpn(features, x.shape[2:])[2:4])[1]
    (grad,) = torch.autograd.grad(logits.amax(0)[1], own)
    assert heat.any()
    assert_close(heat, (grad.mean((2, 3), keepdim=True) * own).sum(1, keepdim=True))
