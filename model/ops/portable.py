"""Every operation of a `Backend` on torch and torchvision, for any device. They may wait for the host."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from ..boxes import bbox_iou, swap_axes

CPU_NMS_BLOCK = 512
CPU_CHUNK = 1 << 18  # elements that stay in the cache between the cast, the update and the copy
GPU_CHUNK = 1 << 24  # bounds the memory that an update needs

# Of a convolution's input, weight and bias.
Needed = tuple[bool, bool, bool]
Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


class Geometry(NamedTuple):
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


class SgdStep(NamedTuple):
    lr: Tensor
    grad_scale: Tensor  # what the gradient is divided by
    found_inf: Tensor  # 1 skips the step
    weight_decay: float
    momentum: float


def nms(boxes: Tensor, valid: Tensor, thresh: float, limit: int) -> Tensor:
    # On a CPU, torchvision compares every pair, one at a time. Going by blocks is vectorised, and stops at the limit.
    # A GPU takes a row whole, since each block would wait for the host.
    block_length = CPU_NMS_BLOCK if boxes.is_cpu else boxes.shape[1]
    keep = torch.full((len(boxes), limit), -1, device=boxes.device)
    for row in valid.any(1).nonzero()[:, 0].tolist():
        kept = keep.new_empty(0)
        for block in valid[row].nonzero()[:, 0].split(block_length):
            if len(kept):
                block = block[bbox_iou(boxes[row, kept], boxes[row, block]).amax(0) <= thresh]
            kept = torch.cat([kept, block[torchvision.ops.nms(boxes[row, block], -block.float(), thresh)]])[:limit]
            if len(kept) == limit:
                break
        keep[row, : len(kept)] = kept
    return keep


def top_scores(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Ties are common, and `topk` would break them differently for each amount of padding."""
    scores, best = scores.sort(descending=True, stable=True)
    return scores[:, :k], best[:, :k]


def roi_pool(x: Tensor, rois: Tensor, roi_indices: Tensor, size: int, spatial_scale: float) -> Tensor:
    # Padding moves off the map, where every bin is empty.
    rois = torch.where(roi_indices[:, None] >= 0, swap_axes(rois), -4 / spatial_scale)
    rois = torch.cat([roi_indices.clamp(min=0)[:, None], rois], 1)
    return torchvision.ops.roi_pool(as_torchvision_wants(x), rois, size, spatial_scale).to(x.dtype)


def roi_align(
    maps: Sequence[Tensor],
    cells: Sequence[Tensor],
    rois: Tensor,
    roi_indices: Tensor,
    levels: Tensor,
    size: int,
    samples: int,
) -> Tensor:
    pooled = maps[0].new_zeros(len(rois), maps[0].shape[1], size, size)
    for level, (features, filled) in enumerate(zip(maps, cells, strict=True)):
        for image, (height, width) in enumerate(filled.tolist()):
            mine = ((levels == level) & (roi_indices == image)).nonzero()[:, 0]
            if len(mine):  # cropped, because RoIAlign repeats the last row of the map that it is given
                own = as_torchvision_wants(features[image : image + 1, :, :height, :width])
                aligned = torchvision.ops.roi_align(own, [swap_axes(rois[mine])], size, sampling_ratio=samples)
                pooled[mine] = aligned.to(pooled.dtype)
    return pooled


def as_torchvision_wants(x: Tensor) -> Tensor:
    return x.to(torch.float32, memory_format=torch.contiguous_format)


def max_pool(x: Tensor) -> Tensor:
    """2 x 2, forward only."""
    return F.max_pool2d(x, 2)


def relu_pool_gradient(grad: Tensor, y: Tensor) -> Tensor:
    """The gradient before a ReLU whose output is `y`, from that after a 2 x 2 max pool of `y`."""
    pooled, winners = F.max_pool2d(y, 2, return_indices=True)
    grad = torch.ops.aten.threshold_backward(grad, pooled, 0)
    return torch.ops.aten.max_pool2d_with_indices_backward(grad, y, 2, 2, 0, 1, False, winners)


def overlapping_max_pool(x: Tensor) -> Tensor:
    """ResNet's: 3 x 3 at stride 2, for where no gradient is needed."""
    return F.max_pool2d(x, 3, 2, 1)


def zero_padding(x: Tensor, sizes: Tensor) -> None:
    """Zero (N, C, H, W) maps beyond their (N, 2) sizes, in place."""
    # On a CPU, reading the sizes costs nothing, so only the padding is touched.
    if x.is_cpu and not torch.compiler.is_compiling():
        for image, (height, width) in enumerate(sizes.tolist()):
            x[image, :, height:] = 0
            x[image, :, :, width:] = 0
    else:
        below = torch.arange(x.shape[2], device=x.device) >= sizes[:, :1]
        beside = torch.arange(x.shape[3], device=x.device) >= sizes[:, 1:]
        x.masked_fill_(below[:, None, :, None] | beside[:, None, None, :], 0)


def conv(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, geometry: Geometry, relu: bool) -> Tensor:
    """`conv(x) + residual` and perhaps a ReLU, forward only. The tensors share one type, and are channels-last."""
    y = F.conv2d(x, weight, bias, *geometry)
    y = y if residual is None else y.add_(residual)
    return y.relu_() if relu else y


def conv_gradients(grad: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, needed: Needed) -> Gradients:
    *window, groups = geometry
    return torch.ops.aten.convolution_backward(grad, x, weight, [len(weight)], *window, False, [0, 0], groups, needed)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x, weight, bias)


def sgd_update(weight: Tensor, grad: Tensor, velocity: Tensor, copy: Tensor | None, step: SgdStep) -> None:
    """torch's fused SGD, from a gradient of any type and layout. It also writes the weight's copy."""
    fixed: dict[str, Any] = {"dampening": 0.0, "nesterov": False, "is_first_step": False, "maximize": False}
    for weights, grads, velocities in in_chunks(weight, grad, [velocity], copy):
        velocities = velocities if step.momentum else []
        torch.ops.aten._fused_sgd_.tensor_lr(weights, grads, velocities, **step._asdict(), **fixed)


def in_chunks(
    weight: Tensor, grad: Tensor, moments: Sequence[Tensor], copy: Tensor | None
) -> Iterator[list[list[Tensor]]]:
    """Some rows at a time, as the one-tensor lists that torch's fused optimisers take. Each is copied once updated."""
    weight, grad, *moments = torch.atleast_1d([weight, grad, *moments])
    count = max(1, (CPU_CHUNK if weight.is_cpu else GPU_CHUNK) // weight[0].numel())
    for first in range(0, len(weight), count):
        rows = slice(first, first + count)
        part = weight[rows]
        yield [[part], [torch.empty_like(part).copy_(grad[rows])], *([moment[rows]] for moment in moments)]
        if copy is not None:
            copy[rows] = part.to(copy.dtype) if part.is_cpu else part  # a CPU casts and transposes faster apart
