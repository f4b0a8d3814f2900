"""A small seeded case for each operation of a `Backend`, on which a fast one must give what the portable one gives.

No user's hardware is like ours, and a compiler or a driver can be wrong without raising.
"""

import io
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..boxes import random_boxes
from .backend import PORTABLE, Backend
from .conv_gradient import FusedConv
from .cudnn import without_tf32
from .failures import first_line, is_out_of_memory
from .portable import Geometry, SgdStep

# The most that a result may be off, as a share of its largest value.
TOLERANCE = {torch.float32: 3e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
COARSE_TOLERANCE = 0.08
# Input channels, side, stride, with a residual, with a ReLU.
CONVOLUTIONS = ((3, 3, 1, False, True), (64, 3, 1, False, True), (32, 3, 2, False, True), (32, 1, 1, True, True))


class Inputs:
    """The same numbers each time, from a generator of its own."""

    def __init__(self, device: torch.device, dtype: torch.dtype):
        self.device, self.dtype = device, dtype
        self.rng = torch.Generator().manual_seed(0)

    def values(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        """Small whole numbers over 4: their sums are exact, so no ReLU turns on the order of the additions."""
        layout = torch.channels_last if len(shape) == 4 else torch.contiguous_format
        values = torch.randint(-4, 5, shape, generator=self.rng) / 4
        return values.to(self.device, dtype or self.dtype, memory_format=layout)

    def boxes(self, count: int, scale: float) -> Tensor:
        return random_boxes(count, scale, self.rng).to(self.device)

    def tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, device=self.device)

    def with_gradients(self, function: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
        output = function(*(x.requires_grad_() for x in inputs))
        return [output, *torch.autograd.grad(output, inputs, self.values(*output.shape))]


def prove(operation: str, backend: Backend, device: torch.device, dtype: torch.dtype, coarse: bool) -> str | None:
    """What is wrong with one operation of `backend`, if anything."""
    tolerance = COARSE_TOLERANCE if coarse else TOLERANCE[dtype]
    try:
        # Triton prints a kernel that it cannot assemble, and `--json` owns standard output.
        with torch.inference_mode(False), torch.autocast(device.type, enabled=False), torch.device("cpu"):
            with torch.enable_grad(), without_tf32(device, dtype), redirect_stdout(io.StringIO()):
                found, expected = (CASES[operation](each, Inputs(device, dtype)) for each in (backend, PORTABLE))
            agrees = all(is_close(*pair, tolerance) for pair in zip(found, expected, strict=True))
    except Exception as error:
        if is_out_of_memory(error):  # no fault of the operation's
            raise
        return f"raised {first_line(error)}"
    return None if agrees else "gave other results than PyTorch's own"


def is_close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    if found.shape != expected.shape or not expected.is_floating_point():
        return torch.equal(found, expected)
    found, expected = found.float(), expected.float()
    return bool((found - expected).abs().max() <= tolerance * expected.abs().max())


def nms(backend: Backend, inputs: Inputs) -> list[Tensor]:
    boxes, valid = inputs.boxes(2 * 560, 100).view(2, -1, 4), inputs.values(2, 560) > -1
    return [backend.nms(boxes, valid, 0.4, 300)]


def top_scores(backend: Backend, inputs: Inputs) -> list[Tensor]:
    return list(backend.top_scores(inputs.values(2, 200, dtype=torch.float32), 30))


def roi_pool(backend: Backend, inputs: Inputs) -> list[Tensor]:
    # Whole multiples of 7 cells put a bin's edge where an inexact division would move it.
    rois = torch.cat([inputs.boxes(6, 380), inputs.tensor([[0.0, 0, 320, 208], [16, 32, 112, 352]])])
    images, x = inputs.tensor([0, 1, 0, -1, 1, 0, 1, 0]), inputs.values(2, 80, 22, 23)

    def pool(x: Tensor) -> Tensor:
        return backend.roi_pool(x, rois, images, 7, 1 / 16)

    return [pool(x), *inputs.with_gradients(pool, x)]


def roi_align(backend: Backend, inputs: Inputs) -> list[Tensor]:
    cells = [inputs.tensor([[12, 9], [8, 14]]), inputs.tensor([[6, 5], [4, 7]])]
    regions = inputs.boxes(6, 7), inputs.tensor([0, 1, 0, -1, 1, 1]), inputs.tensor([0, 0, 1, 0, 1, 0])
    maps = inputs.values(2, 80, 12, 14), inputs.values(2, 80, 6, 7)

    def align(*maps: Tensor) -> Tensor:
        return torch.cat([backend.roi_align(maps, cells, *regions, 7, samples) for samples in (1, 2)])

    return inputs.with_gradients(align, *maps)


def max_pool(backend: Backend, inputs: Inputs) -> list[Tensor]:
    return [backend.max_pool(inputs.values(2, 64, 5, 71))]


def relu_pool_gradient(backend: Backend, inputs: Inputs) -> list[Tensor]:
    return [backend.relu_pool_gradient(inputs.values(2, 64, 2, 35), inputs.values(2, 64, 5, 71).relu())]


def overlapping_max_pool(backend: Backend, inputs: Inputs) -> list[Tensor]:
    return [backend.overlapping_max_pool(inputs.values(2, 64, 6, 71))]


def zero_padding(backend: Backend, inputs: Inputs) -> list[Tensor]:
    x = inputs.values(2, 64, 5, 40)
    backend.zero_padding(x, inputs.tensor([[5, 3], [2, 40]]))
    return [x]


def conv(backend: Backend, inputs: Inputs) -> list[Tensor]:
    results = []
    for channels, side, stride, adds, relu in CONVOLUTIONS:
        geometry = Geometry((stride, stride), (side // 2, side // 2), (1, 1), 1)
        bias = inputs.values(64) + 1 / 32  # so that no sum lies exactly on the ReLU's edge
        tensors = [inputs.values(1, channels, 31, 35), inputs.values(64, channels, side, side), bias]
        tensors += [inputs.values(1, 64, 31, 35)] if adds else []
        results += inputs.with_gradients(partial(fused_conv, backend, geometry, relu), *tensors)
    return results


def fused_conv(
    backend: Backend, geometry: Geometry, relu: bool, x: Tensor, weight: Tensor, bias: Tensor, z: Tensor | None = None
) -> Tensor:
    return FusedConv.apply(x, weight, bias, z, None, geometry, backend, relu, False)


def sparse_gradients(backend: Backend, inputs: Inputs) -> list[Tensor]:
    kept = inputs.values(2, 1, 9, 11) == 1  # one cell in nine
    tensors = inputs.values(2, 16, 9, 11), inputs.values(8, 16, 3, 3), inputs.values(8) + 1 / 32
    convolve = partial(fused_conv, backend, Geometry((1, 1), (1, 1), (1, 1), 1), True)
    return inputs.with_gradients(lambda *tensors: convolve(*tensors) * kept, *tensors)


def linear(backend: Backend, inputs: Inputs) -> list[Tensor]:
    return inputs.with_gradients(backend.linear, inputs.values(5, 40), inputs.values(24, 40), inputs.values(24))


def pack_conv(backend: Backend, inputs: Inputs) -> list[Tensor]:
    x, geometry = inputs.values(1, 64, 31, 35), Geometry((1, 1), (1, 1), (1, 1), 1)
    weight, bias = inputs.values(64, 64, 3, 3, dtype=torch.float32), inputs.values(64, dtype=torch.float32)
    layer = backend.pack_conv and backend.pack_conv(weight, bias, geometry, inputs.dtype)
    return [
        layer(x, x, True) if layer else (F.conv2d(x.float(), weight, bias, *geometry) + x).relu(),
        layer(x, None, False) if layer else F.conv2d(x.float(), weight, bias, *geometry),
    ]


def pack_linear(backend: Backend, inputs: Inputs) -> list[Tensor]:
    x = inputs.values(5, 1024)
    weight, bias = inputs.values(1024, 1024, dtype=torch.float32), inputs.values(1024, dtype=torch.float32)
    layer = backend.pack_linear and backend.pack_linear(weight, bias, inputs.dtype)
    return [layer(x, True) if layer else F.linear(x.float(), weight, bias).relu()]


def sgd_update(backend: Backend, inputs: Inputs) -> list[Tensor]:
    results = []
    for shape in ((48, 50), (16, 16, 3, 3)):
        weight, velocity = (inputs.values(*shape, dtype=torch.float32).contiguous() for _ in range(2))
        grad, copy = inputs.values(*shape), inputs.values(*shape)
        for found_inf in (1.0, 0.0):
            lr, grad_scale, skip = (inputs.tensor([value])[0] for value in (0.5, 2.0, found_inf))
            backend.sgd_update(weight, grad, velocity, copy, SgdStep(lr, grad_scale, skip, 0.25, 0.9))
        results += [weight, velocity, copy]
    return results


CASES = {
    case.__name__: case
    for case in (
        nms,
        top_scores,
        roi_pool,
        roi_align,
        max_pool,
        relu_pool_gradient,
        overlapping_max_pool,
        zero_padding,
        conv,
        sparse_gradients,
        linear,
        pack_conv,
        pack_linear,
        sgd_update,
    )
}
CASES["conv_gradients"] = conv
