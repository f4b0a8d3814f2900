"""The backward pass that the libraries' fused convolutions lack."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import sparse
from .backend import Backend
from .cudnn import without_tf32
from .portable import Geometry


class FusedConv(torch.autograd.Function):
    """`conv(x) + residual`, then as far as asked: a ReLU, zeros beyond `sizes`, and a 2x2 max pool.

    `sizes` and `pools` need `relu`. The map before a pool is not kept: only the winners get a gradient, and the
    pool's output says which of them the ReLU let through.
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
        relu: bool,
        pools: bool,
    ) -> Tensor:
        y, winners = backend.conv(x, weight, bias, residual, geometry, relu), None
        if sizes is not None:
            backend.zero_padding(y, sizes)
        ctx.geometry, ctx.backend, ctx.shape = geometry, backend, y.shape
        if pools:
            y, winners = F.max_pool2d(y, 2, return_indices=True)
            winners = winners.int()
        ctx.save_for_backward(x, weight, y if relu else None, winners)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y, winners = ctx.saved_tensors
        backend, arguments = ctx.backend, (x, weight, ctx.geometry, ctx.needs_input_grad[:3])
        may_be_sparse = backend.sparse_gradients and winners is None and not ctx.needs_input_grad[3]
        worth_looking = x.numel() * weight[:, 0].numel() >= sparse.FEWEST_PRODUCTS
        if may_be_sparse and worth_looking and (grads := backend.sparse_gradients(grad, *arguments, y)):
            return *grads, None, None, None, None, None, None
        if y is not None:  # it is zero in the padding, so this masks that too
            grad = torch.ops.aten.threshold_backward(grad, y, 0)
        if winners is not None:
            # The pool's input is asked for its shape and layout alone, which in VGG are those of x.
            like = x if x.shape == ctx.shape else x.new_empty(ctx.shape).contiguous(memory_format=torch.channels_last)
            grad = torch.ops.aten.max_pool2d_with_indices_backward(grad, like, 2, 2, 0, 1, False, winners.long())
        with without_tf32(x.device, x.dtype):
            grads = backend.conv_gradients(grad, *arguments)
        return *grads, grad if ctx.needs_input_grad[3] else None, None, None, None, None, None
