"""Keeping large tensors off the CPU's hot path.

The C library asks the system anew for every block over 32 MiB, and faulting its pages in can take longer than
computing what goes in them.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LARGE = 15 << 20  # elements: 30 MiB in bf16
BAND = 7 << 20
_packed_weights: weakref.WeakKeyDictionary[nn.Linear, Any] = weakref.WeakKeyDictionary()
_spare_memory: weakref.WeakKeyDictionary[nn.Linear, list[Tensor]] = weakref.WeakKeyDictionary()


def in_bands(
    block: Callable[[Tensor, Tensor | None], Tensor], x: Tensor, sizes: Tensor | None, convs: Sequence[nn.Conv2d]
) -> Tensor:
    """`block(x, sizes)`, which is 3x3 `convs` and a 2x2 pool, a band of rows at a time where that is faster."""
    learns = torch.is_grad_enabled() and (x.requires_grad or any(conv.weight.requires_grad for conv in convs))
    if torch.compiler.is_exporting() or not x.is_cpu or learns:
        return block(x, sizes)
    n, _, height, width = x.shape
    row = convs[-1].out_channels * width
    if n * height * row <= LARGE:
        return block(x, sizes)

    rows = 2 * math.ceil(height / math.ceil(height * row / BAND) / 2)
    margin = 2 * math.ceil(len(convs) / 2)  # each convolution spoils one row at a cut
    bands = []
    for image in range(n):
        for first in range(0, height - 1, rows):
            top = max(first - margin, 0)
            own = None if sizes is None else (sizes[image] - torch.tensor([top, 0])).clamp(min=0)[None]
            pooled = block(x[image : image + 1, :, top : first + rows + margin], own)
            bands.append(pooled[0, :, (first - top) // 2 :][:, : rows // 2].permute(1, 2, 0))
    return torch.cat(bands).unflatten(0, (n, -1)).permute(0, 3, 1, 2)


class Linear(nn.Linear):
    """`nn.Linear`, for a weight so large that handling its memory takes time."""

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if x.is_cpu and x.dim() == 2 and isinstance(weight, Tensor) and x.dtype == weight.dtype:
            if torch.is_grad_enabled() and weight.requires_grad:
                return RecyclingLinear.apply(x, weight, self.bias, _spare_memory.setdefault(self, []))
            if not torch.is_grad_enabled() and suits_onednn(x):
                return torch.ops.mkldnn._linear_pointwise(x, packed(self, len(x)), self.bias, "none", [], "")
        return super().forward(x)


def packed(layer: nn.Linear, rows: int) -> Tensor:
    """The weight in oneDNN's own layout, into which it would otherwise be copied in every call."""
    source, version, weight = _packed_weights.get(layer, (None, None, None))
    if source is not layer.weight or version != layer.weight._version:
        weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight, rows)
        _packed_weights[layer] = (layer.weight, layer.weight._version, weight)
    return weight


def suits_onednn(x: Tensor) -> bool:
    available = torch.backends.mkldnn.is_available
    return x.is_cpu and x.dtype == torch.bfloat16 and available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class RecyclingLinear(torch.autograd.Function):
    """Writes the weight's gradient into the memory of an earlier one that nothing refers to any more."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, spare: list[Tensor]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.spare = spare
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        grad = grad.to(weight.dtype)
        memory = ctx.spare.pop() if ctx.spare else None
        if memory is None or len(memory) != weight.nbytes:
            memory = torch.empty(weight.nbytes, dtype=torch.uint8)
        lent = memory.numpy()  # lives exactly as long as any tensor on this memory
        weakref.finalize(lent, ctx.spare.append, memory)
        weight_grad = torch.from_numpy(lent).view(weight.dtype).view(weight.shape)
        return grad @ weight, torch.mm(grad.t(), x, out=weight_grad), grad.sum(0), None
