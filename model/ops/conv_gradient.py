"""The backward pass that the libraries' fused convolutions lack."""

from typing import Any

import torch
from torch import Tensor

from . import sparse
from .backend import PORTABLE, Backend
from .cudnn import without_tf32
from .portable import Geometry


class FusedConv(torch.autograd.Function):
    """`conv(x) + residual`, then as far as asked: a ReLU, zeros beyond `sizes`, and a 2x2 max pool.

    `sizes` and `pools` need `relu`.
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
        y = backend.conv(x, weight, bias, residual, geometry, relu)
        if sizes is not None:
            backend.zero_padding(y, sizes)
        ctx.geometry, ctx.backend, ctx.pools = geometry, backend, pools
        ctx.save_for_backward(x, weight, y if relu else None)
        return backend.max_pool(y) if pools else y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = ctx.saved_tensors
        backend, arguments = ctx.backend, (x, weight, ctx.geometry, ctx.needs_input_grad[:3])
        may_be_sparse = backend.sparse_gradients and not ctx.pools and not ctx.needs_input_grad[3]
        worth_looking = x.numel() * weight[:, 0].numel() >= sparse.FEWEST_PRODUCTS
        if may_be_sparse and worth_looking and (grads := backend.sparse_gradients(grad, *arguments, y)):
            return *grads, None, None, None, None, None, None
        if ctx.pools:  # a second derivative needs torch's own operators
            grad = (PORTABLE if torch.is_grad_enabled() else backend).relu_pool_gradient(grad, y)
        elif y is not None:  # it is zero in the padding, so this masks that too
            grad = torch.ops.aten.threshold_backward(grad, y, 0)
        with without_tf32(x.device, x.dtype):
            grads = backend.conv_gradients(grad, *arguments)
        return *grads, grad if ctx.needs_input_grad[3] else None, None, None, None, None, None
