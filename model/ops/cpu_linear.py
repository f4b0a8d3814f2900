"""A linear layer on a CPU, for a weight so large that handling its gradient's memory takes time."""

import weakref
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_spare_memory: weakref.WeakKeyDictionary[torch.UntypedStorage, list[Tensor]] = weakref.WeakKeyDictionary()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not (weight.requires_grad and weight.is_leaf):
        return F.linear(x, weight, bias)
    return RecyclingLinear.apply(x, weight, bias, _spare_memory.setdefault(weight.untyped_storage(), []))


class RecyclingLinear(torch.autograd.Function):
    """Writes the weight's gradient into the memory of an earlier one that nothing refers to any more.

    Faulting in new pages for fc6's gradient takes longer than computing it.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, spare: list[Tensor]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.spare = spare
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        grad = grad.to(weight.dtype)
        # `out=` cannot be differentiated, as a gradient of the gradient would need.
        memory = None if torch.is_grad_enabled() else borrow(ctx.spare, weight)
        weight_grad = torch.mm(grad.t(), x, out=memory)
        return grad @ weight, weight_grad, grad.sum(0) if ctx.needs_input_grad[2] else None, None


def borrow(spare: list[Tensor], like: Tensor) -> Tensor:
    """A tensor whose memory returns to `spare` once the last view of it has gone."""
    memory = spare.pop() if spare else None
    if memory is None or len(memory) != like.nbytes:
        memory = torch.empty(like.nbytes, dtype=torch.uint8)
    lent = memory.numpy()  # lives exactly as long as any tensor on this memory
    weakref.finalize(lent, spare.append, memory)
    return torch.from_numpy(lent).view(like.dtype).view(like.shape)
