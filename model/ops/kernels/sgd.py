"""SGD in one pass over memory: read the low-precision gradient; write the weight, its momentum and its copy."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import portable
from .launch import launch

BLOCK = 2048


def sgd_update(weight: Tensor, grad: Tensor, velocity: Tensor, copy: Tensor | None, step: portable.SgdStep) -> None:
    """The kernel wants `weight` and `velocity` contiguous, and a 4-D `copy` is channels-last."""
    if not (weight.is_contiguous() and velocity.is_contiguous()):
        return portable.sgd_update(weight, grad, velocity, copy, step)
    window = weight[0, 0].numel() if weight.dim() == 4 else 1
    grad = grad.contiguous(memory_format=torch.channels_last) if window > 1 else grad.contiguous()
    launch(
        sgd_kernel,
        (triton.cdiv(weight.numel(), BLOCK),),
        *(weight, grad, velocity, weight if copy is None else copy, step.lr, step.grad_scale, step.found_inf),
        *(float(step.momentum), float(step.weight_decay), weight.numel()),
        COPY=copy is not None,
        INPUTS=weight.shape[1] if window > 1 else 1,
        WINDOW=window,
        BLOCK=BLOCK,
        num_warps=8,
    )


@triton.jit
def sgd_kernel(
    weight: tl.tensor,
    grad: tl.tensor,
    velocity: tl.tensor,
    copy: tl.tensor,
    lr: tl.tensor,
    grad_scale: tl.tensor,
    found_inf: tl.tensor,
    momentum: float,
    weight_decay: float,
    count: int,
    COPY: tl.constexpr,
    INPUTS: tl.constexpr,
    WINDOW: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    if tl.load(found_inf) == 0:
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = i < count
        j = i  # where the same number lies in the gradient and the copy
        if WINDOW > 1:
            j = i - i % (INPUTS * WINDOW) + i % WINDOW * INPUTS + i // WINDOW % INPUTS
        value = tl.load(weight + i, inside)
        change = tl.load(grad + j, inside).to(tl.float32) * (1 / tl.load(grad_scale)) + weight_decay * value
        change += momentum * tl.load(velocity + i, inside)
        value -= tl.load(lr) * change
        tl.store(velocity + i, change, inside)
        tl.store(weight + i, value, inside)
        if COPY:
            tl.store(copy + j, value, inside)
