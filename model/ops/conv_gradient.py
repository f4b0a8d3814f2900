"""The backward pass that the libraries' fused convolutions lack."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .backend import Backend
from .cudnn import without_tf32
from .portable import Geometry


class ConvReLU(torch.autograd.Function):
    """`relu(conv(x) + residual)`, zeroed beyond `sizes` and, with `pools`, max-pooled 2x2.

    A pooled map is not kept: only the winners get a gradient, and the pool's output says which the ReLU let through.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        sizes: Tensor | None,
        geometry: Geometry,
        backend: Backend,
        pools: bool,
    ) -> Tensor:
        y, winners = backend.conv_relu(x, weight, bias, residual, geometry), None
        if sizes is not None:
            backend.zero_padding(y, sizes)
        ctx.geometry, ctx.shape = geometry, y.shape
        if pools:
            y, winners = F.max_pool2d(y, 2, return_indices=True)
            winners = winners.int()
        ctx.save_for_backward(x, weight, y, winners)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y, winners = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, y, 0)  # y is zero in the padding, so this masks that too
        if winners is not None:
            # The pool's input is asked for its shape and layout alone, which in VGG are those of x.
            like = x if x.shape == ctx.shape else x.new_empty(ctx.shape).contiguous(memory_format=torch.channels_last)
            grad = torch.ops.aten.max_pool2d_with_indices_backward(grad, like, 2, 2, 0, 1, False, winners.long())
        *window, groups = ctx.geometry
        with without_tf32(x.device, x.dtype):
            grads = torch.ops.aten.convolution_backward(
                grad, x, weight, [len(weight)], *window, False, [0, 0], groups, ctx.needs_input_grad[:3]
            )
        return *grads, grad if ctx.needs_input_grad[3] else None, None, None, None, None
