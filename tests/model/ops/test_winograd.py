import pytest
import torch
from torch import nn
from torch.testing import assert_close

from model import ops
from model.engine import Runtime
from model.ops import winograd

CPU = torch.device("cpu")
BACKEND = ops.Backend(conv=winograd.conv, conv_gradients=winograd.conv_gradients, pack_conv=winograd.pack_conv)


@pytest.mark.parametrize("size", [(32, 32), (31, 37), (3, 401), (514, 2), (97, 70)])
@pytest.mark.parametrize("relu", [False, True])
def test_outputs_and_gradients_are_torchs(monkeypatch, size, relu):
    torch.manual_seed(0)
    layers = ops.Sequential(nn.Conv2d(64, 72, 3, padding=1, bias=relu), *[nn.ReLU()] * relu)
    x = torch.randn(2, 64, *size, requires_grad=True)
    expected = layers(x)
    upstream = torch.randn_like(expected) * (expected.abs() > 1e-4)  # a ReLU's edge may fall either way
    monkeypatch.setattr(winograd, "OUTPUTS_AT_ONCE", 48)
    assert winograd.repays(x)
    runtime = Runtime("fp32")
    monkeypatch.setattr(runtime, "choice", lambda device: ops.Choice(BACKEND))
    with runtime.running(CPU):
        found = layers(x)
        with torch.no_grad():
            assert_close(layers(x), expected, atol=3e-5, rtol=0)
    assert_close(found, expected, atol=3e-5, rtol=0)
    ours, theirs = (torch.autograd.grad(y, [x, *layers.parameters()], upstream) for y in (found, expected))
    for own, right in zip(ours, theirs, strict=True):
        assert_close(own, right, atol=3e-5 * right.abs().max().item(), rtol=0)


def test_a_gradient_of_the_gradient():
    layers, x = ops.Sequential(nn.Conv2d(64, 64, 3, padding=1)), torch.randn(1, 64, 32, 32, requires_grad=True)
    penalties = []
    for plain in (False, True):
        with Runtime("fp32", plain).running(CPU):
            (grad,) = torch.autograd.grad(layers(x).square().sum(), x, create_graph=True)
        penalties.append(torch.autograd.grad(grad.square().mean(), layers[0].weight))
    assert_close(*penalties, atol=1e-4, rtol=1e-3)
