"""SGD in one pass over memory: read the low-precision gradient; write the weight, its momentum and its working copy."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch

BLOCK = 2048


def sgd_update(
    weight: Tensor,
    grad: Tensor,
    velocity: Tensor,
    working: Tensor,
    *,
    lr: Tensor,
    grad_scale: Tensor,
    found_inf: Tensor,
    momentum: float,
    weight_decay: float,
) -> None:
    """As torch's fused SGD. `weight` and `velocity` are contiguous; a 4-D `working` is channels-last."""
    window = weight[0, 0].numel() if weight.dim() == 4 else 1
    grad = grad.contiguous(memory_format=torch.channels_last) if window > 1 else grad.contiguous()
    launch(
        sgd_kernel,
        (triton.cdiv(weight.numel(), BLOCK),),
        *(weight, grad, velocity, working, lr, grad_scale, found_inf),
        *(float(momentum), float(weight_decay), weight.numel()),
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
    working: tl.tensor,
    lr: tl.tensor,
    grad_scale: tl.tensor,
    found_inf: tl.tensor,
    momentum: float,
    weight_decay: float,
    count: int,
    INPUTS: tl.constexpr,
    WINDOW: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    if tl.load(found_inf) == 0:
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = i < count
        j = i  # where the same number lies in the gradient and the working copy
        if WINDOW > 1:
            j = i - i % (INPUTS * WINDOW) + i % WINDOW * INPUTS + i // WINDOW % INPUTS
        value = tl.load(weight + i, inside)
        change = tl.load(grad + j, inside).to(tl.float32) * (1 / tl.load(grad_scale)) + weight_decay * value
        change += momentum * tl.load(velocity + i, inside)
        value -= tl.load(lr) * change
        tl.store(velocity + i, change, inside)
        tl.store(weight + i, value, inside)
        tl.store(working + j, value, inside)
