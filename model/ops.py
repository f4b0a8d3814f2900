"""The few operations that decide the speed. Each runs on Triton kernels, on torchvision, or as ONNX nodes."""

import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import cpu_memory, portable_ops
from .boxes import take
from .int8 import Int8Weight


def nms(boxes: Tensor, valid: Tensor, thresh: float, limit: int) -> Tensor:
    """Greedy NMS on each row of (B, K, 4) boxes, sorted best first: (B, limit) indices of the kept, padded with -1."""
    return backend(boxes).nms(boxes, valid, thresh, limit)


def top_scores(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The best `k` of (B, A) scores, or all where there are fewer, and their indices.

    Ties are common, and keep their order: `topk` would break them differently for each amount of padding.
    """
    if torch.compiler.is_exporting():  # ONNX's TopK keeps the order, and needs k to choose from at every image size
        scores, best = F.pad(scores, (0, k), value=-torch.inf).topk(k)
        return scores, torch.where(scores > -torch.inf, best, -1)
    scores, best = scores.sort(descending=True, stable=True)
    return scores[:, :k], best[:, :k]


def top_boxes(boxes: Tensor, scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    scores, best = top_scores(scores, k)
    return take(boxes, best), scores


def roi_pool(x: Tensor, rois: Tensor, roi_indices: Tensor, size: int, spatial_scale: float) -> Tensor:
    """The maximum in each of `size` x `size` bins of each region: (R, C, size, size). Zeros for image -1."""
    return backend(x).roi_pool(x, rois.float(), roi_indices, size, spatial_scale)


def roi_align(
    maps: Sequence[Tensor], cells: Sequence[Tensor], rois: Tensor, roi_indices: Tensor, levels: Tensor, size: int
) -> Tensor:
    """torchvision's RoIAlign, with 2 x 2 samples a bin, on the map that `levels` names for each region.

    `rois` are in cells of that map, and each image fills its (N, 2) `cells`. Zeros for image -1.
    """
    return backend(rois).roi_align(maps, cells, rois, roi_indices, levels, size)


def max_pool(x: Tensor) -> Tensor:
    """2 x 2 max pooling. Without a gradient to route, it records no indices."""
    return F.max_pool2d(x, 2) if x.requires_grad or torch.compiler.is_exporting() else backend(x).max_pool(x)


def convs_then_pool(x: Tensor, convs: Sequence[nn.Conv2d], sizes: Tensor | None) -> Tensor:
    """One block of VGG: 3x3 convolutions with their ReLUs, then a 2x2 max pool."""

    def block(x: Tensor, sizes: Tensor | None) -> Tensor:
        for conv in convs:
            if sizes is not None and conv is convs[-1]:
                sizes = sizes // 2 * 2  # alone, an image would lose its odd last row to the pool
            x = conv_relu(x, conv, sizes=sizes)
        return max_pool(x)

    return cpu_memory.in_bands(block, x, sizes, convs)


class Linear(nn.Linear):
    """`nn.Linear`, for a weight so large that handling its memory takes time."""

    def forward(self, x: Tensor) -> Tensor:
        return cpu_memory.linear(x, self)


def zero_padding(x: Tensor, sizes: Tensor | None) -> Tensor:
    """Zero (N, C, H, W) maps beyond their (N, 2) sizes, in place: what a convolution sees past a lone image."""
    if sizes is None or torch.compiler.is_exporting():  # an exported graph takes one image
        return x
    return ZeroPadding.apply(x, sizes)


def conv_relu(
    x: Tensor,
    conv: nn.Conv2d,
    *,
    folded: tuple[Tensor, Tensor] | None = None,
    residual: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    """`zero_padding(relu(conv(x) + residual), sizes)` in one pass. `folded` replaces the layer's weight and bias."""
    weight, bias = folded or (conv.weight, conv.bias)
    if isinstance(weight, Int8Weight):
        return zero_padding(weight(x, bias, "relu"), sizes)
    geometry = (list(conv.stride), list(conv.padding), list(conv.dilation), conv.groups)
    if torch.compiler.is_exporting():
        return unfused_conv_relu(x, weight, bias, residual, geometry)
    device = x.device.type
    autocast = device != "meta" and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if autocast else weight.dtype
    x, weight = (tensor.to(dtype).contiguous(memory_format=torch.channels_last) for tensor in (x, weight))
    bias = weight.new_zeros(len(weight)) if bias is None else bias.to(dtype)
    if x.is_cuda and x.shape[1] == 3:  # tensor cores take channels in eights
        x, weight = (F.pad(tensor.permute(0, 2, 3, 1), (0, 5)).permute(0, 3, 1, 2) for tensor in (x, weight))
    return ConvReLU.apply(x, weight, bias, residual, sizes, geometry)


class ConvReLU(torch.autograd.Function):
    """The libraries' fused convolutions have no backward pass of their own."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, sizes: Tensor | None, geometry: Any
    ) -> Tensor:
        y = fused_conv_relu(x, weight, bias, residual, geometry)
        if sizes is not None:
            backend(y).zero_padding_(y, sizes)
        ctx.save_for_backward(x, weight, y)
        ctx.geometry = geometry
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, y, 0)  # y is zero in the padding, so this masks that too
        stride, padding, dilation, groups = ctx.geometry
        grads = torch.ops.aten.convolution_backward(
            grad, x, weight, [len(weight)], stride, padding, dilation, False, [0, 0], groups, ctx.needs_input_grad[:3]
        )
        return *grads, grad if ctx.needs_input_grad[3] else None, None, None


class ZeroPadding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, sizes: Tensor) -> Tensor:
        backend(x).zero_padding_(x, sizes)
        ctx.mark_dirty(x)
        ctx.sizes = sizes
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return zero_padding(grad.clone(memory_format=torch.channels_last), ctx.sizes), None


def fused_conv_relu(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, geometry: Any) -> Tensor:
    stride, padding, dilation, groups = geometry
    if x.is_cuda and torch.backends.cudnn.enabled and torch.version.cuda:
        if residual is None:
            return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
        return torch.cudnn_convolution_add_relu(x, weight, residual, 1, bias, *geometry)
    if cpu_memory.suits_onednn(x):
        fused, geometry = torch.ops.mkldnn._convolution_pointwise, (padding, stride, dilation, groups)
        if residual is None:
            return fused(x, weight, bias, *geometry, "relu", [], "")
        return fused.binary(x, residual, weight, bias, *geometry, "add", 1.0, "relu", [], "")
    return unfused_conv_relu(x, weight, bias, residual, geometry)


def unfused_conv_relu(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, geometry: Any) -> Tensor:
    y = F.conv2d(x, weight, bias, *geometry)
    return (y if residual is None else y.add_(residual)).relu_()


def backend(x: Tensor) -> Any:
    if torch.compiler.is_exporting():
        return import_module(".onnx_ops", __package__)
    return import_module(".kernels", __package__) if uses_kernels(x) else portable_ops


def uses_kernels(x: Tensor) -> bool:
    return x.is_cuda and triton_runs(x.device)


@cache
def triton_runs(device: torch.device) -> bool:
    """Triton may be absent, lack the C compiler that it needs, or not know the GPU."""
    if not (torch.version.cuda and find_spec("triton")):
        return False
    try:
        import_module(".kernels", __package__).max_pool(torch.zeros(1, 16, 2, 2, device=device))
    except Exception as error:
        warnings.warn(f"using torchvision's slower operations, since Triton does not run here: {error}", stacklevel=2)
        return False
    return True
