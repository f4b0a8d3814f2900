"""The least that a piece of work could take: its arithmetic, at the rate of the machine's best convolution."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from model.ops import int8

INPUT, WEIGHT = (1, 256, 150, 200), (256, 256, 3, 3)  # VGG16's conv3_2 at 600x800
PROBE_FLOP = 2 * 256 * 256 * 9 * 150 * 200


def convolution(device, dtype):
    """A function that does `PROBE_FLOP`."""
    x, weight = (torch.rand(shape, device=device).to(memory_format=torch.channels_last) for shape in (INPUT, WEIGHT))
    if dtype != torch.uint8:
        return partial(F.conv2d, x.to(dtype), weight.to(dtype), padding=1)
    quantised, scale, zero = int8.quantise_weight(weight)
    geometry = ((1, 1), (1, 1), (1, 1), 1)
    packed = torch.ops.onednn.qconv_prepack(quantised, scale, 1.0, 0, *geometry, INPUT)
    arguments = ((x * 100).byte(), 1.0, 0, packed, scale, zero, None, *geometry, 1.0, 0, dtype, "relu", (), "")
    return partial(torch.ops.onednn.qconv_pointwise, *arguments)


def arithmetic(net, work):
    """The FLOP of the convolutions and linear layers that `work()` runs, with the backward passes that they need."""
    counts = []

    def count(layer, inputs, output):
        passes = 1 + output.requires_grad * (layer.weight.requires_grad + inputs[0].requires_grad)
        counts.append(2 * output.numel() * layer.weight[0].numel() * passes)

    hooks = [layer.register_forward_hook(count) for layer in net.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    work()
    for hook in hooks:
        hook.remove()
    return sum(counts)
