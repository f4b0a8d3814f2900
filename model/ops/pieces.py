"""VGG's first maps are its largest by far. Where no backward pass needs them, they are made a piece at a time.

On a GPU they would set the peak of a batch's memory. On a CPU, the C library asks the system anew for every block
over 32 MiB, and faulting its pages in can take longer than computing what goes in them.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .backend import current

Block = Callable[[Tensor, Tensor | None], Tensor]

# In elements of a map of 16 bits.
CPU_LARGE, CPU_BAND = 15 << 20, 7 << 20
GPU_PIECE = 40 << 20  # one of the paper's largest images, which is ample to fill a GPU


def in_pieces(block: Block, x: Tensor, sizes: Tensor | None, convs: Sequence[nn.Conv2d]) -> Tensor:
    """`block(x, sizes)`, which is 3x3 `convs` and a 2x2 pool."""
    n, _, height, width = x.shape
    row = len(convs[-1].weight) * width
    if x.is_cpu and (copies := current().copies):
        row *= copies.dtype.itemsize // 2
    if learns(x, convs) or n * height * row <= (CPU_LARGE if x.is_cpu else GPU_PIECE):
        return block(x, sizes)
    if x.is_cpu:
        rows = 2 * math.ceil(height / math.ceil(height * row / CPU_BAND) / 2)
        return in_bands(block, x, sizes, rows, margin=2 * math.ceil(len(convs) / 2))
    return in_groups(block, x, sizes, max(1, GPU_PIECE // (height * row)))


def learns(x: Tensor, layers: Sequence[nn.Module]) -> bool:
    """Whether a backward pass may go through these layers."""
    inputs = [x, *(parameter for layer in layers for parameter in layer.parameters())]
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)


def in_groups(block: Block, x: Tensor, sizes: Tensor | None, count: int) -> Tensor:
    groups = [slice(first, first + count) for first in range(0, len(x), count)]
    return torch.cat([block(x[group], None if sizes is None else sizes[group]) for group in groups])


def in_bands(block: Block, x: Tensor, sizes: Tensor | None, rows: int, margin: int) -> Tensor:
    """Each convolution spoils one row at a cut, so a band has a `margin` on both sides."""
    bands = []
    for image in range(len(x)):
        for first in range(0, x.shape[2] - 1, rows):
            top = max(first - margin, 0)
            own = None if sizes is None else (sizes[image] - torch.tensor([top, 0])).clamp(min=0)[None]
            pooled = block(x[image : image + 1, :, top : first + rows + margin], own)
            bands.append(pooled[0, :, (first - top) // 2 :][:, : rows // 2].permute(1, 2, 0))
    return torch.cat(bands).unflatten(0, (len(x), -1)).permute(0, 3, 1, 2)
