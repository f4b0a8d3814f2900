"""The operations of `ops` for one image, in a form that becomes ONNX nodes."""

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from onnx import TensorProto
from onnxscript import opset18
from torch import Tensor

from ..boxes import swap_axes
from .backend import Backend

onnx: Any = opset18  # its annotations reject the constants that it accepts


def nms(boxes: Tensor, valid: Tensor, thresh: float, limit: int) -> Tensor:
    count = boxes.shape[1]
    rank = torch.where(valid, count - torch.arange(count), 0).float()
    best, keep = survivors(boxes, rank, thresh, limit).topk(limit)
    return torch.where(best > 0, keep, -1)


def top_scores(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """ONNX's TopK keeps the order of ties, and needs k to choose from at every image size."""
    scores, best = torch.nn.functional.pad(scores, (0, k), value=-torch.inf).topk(k)
    return scores, torch.where(scores > -torch.inf, best, -1)


def zero_padding(x: Tensor, sizes: Tensor) -> None:
    """A lone image has none."""


def roi_pool(x: Tensor, rois: Tensor, roi_indices: Tensor, size: int, spatial_scale: float) -> Tensor:
    return torchvision.ops.roi_pool(x, of_first_image(rois), size, spatial_scale)


def roi_align(
    maps: Sequence[Tensor],
    cells: Sequence[Tensor],
    rois: Tensor,
    roi_indices: Tensor,
    levels: Tensor,
    size: int,
    samples: int,
) -> Tensor:
    rows = [(levels == level).nonzero()[:, 0] for level in range(len(maps))]
    pooled = [
        torchvision.ops.roi_align(features, of_first_image(rois.index_select(0, mine)), size, 1, samples)
        for features, mine in zip(maps, rows, strict=True)
    ]
    place = levels * len(rois) + torch.arange(len(rois))
    return torch.cat(pooled).index_select(0, place.argsort().argsort())


def of_first_image(rois: Tensor) -> Tensor:
    return torch.nn.functional.pad(swap_axes(rois), (1, 0))


def placeholder(name: str, schema: str, shape_like: Any) -> Any:
    """An operator that is only ever traced; `TRANSLATIONS` gives its nodes."""
    operator = torch.library.custom_op(f"frcnn::{name}", shape_like, mutates_args=(), schema=schema)
    operator.register_fake(shape_like)
    return getattr(torch.ops.frcnn, name).default


def any_image(x: Tensor, *_: Any) -> Tensor:
    context = torch.library.get_ctx()
    return x.new_empty(1, 3, context.new_dynamic_size(min=2), context.new_dynamic_size(min=2))


survivors = placeholder(
    "survivors", "(Tensor boxes, Tensor rank, float thresh, int limit) -> Tensor", lambda _, rank, *rest: rank.clone()
)
resize = placeholder("resize", "(Tensor x, Tensor size, bool antialias) -> Tensor", any_image)
pad_to = placeholder("pad_to", "(Tensor x, Tensor size) -> Tensor", any_image)


def survivors_nodes(boxes: Any, rank: Any, thresh: float, limit: int) -> Any:
    """`rank` where NMS keeps the box, and 0 elsewhere."""
    limits = (
        onnx.Constant(value_ints=[limit]),
        onnx.Constant(value_floats=[thresh]),
        onnx.Constant(value_floats=[0.5]),
    )
    chosen = onnx.NonMaxSuppression(boxes, onnx.Unsqueeze(rank, [1]), *limits)
    places = onnx.Gather(chosen, onnx.Constant(value_ints=[0, 2]), axis=1)
    return onnx.ScatterND(onnx.Sub(rank, rank), places, onnx.GatherND(rank, places))


def resize_nodes(x: Any, size: Any, antialias: bool) -> Any:
    if not antialias:
        return onnx.Resize(x, None, None, onnx.Concat(onnx.Constant(value_ints=[1, 3]), size, axis=0), mode="linear")
    # Few runtimes heed Resize's `antialias`, so the filter is spelled out: on the rows, then on the columns.
    x = filtered_rows(onnx.Transpose(onnx.Squeeze(x, [0]), perm=[1, 2, 0]), onnx.Gather(size, 0))
    x = filtered_rows(onnx.Transpose(x, perm=[1, 0, 2]), onnx.Gather(size, 1))
    return onnx.Unsqueeze(onnx.Transpose(x, perm=[2, 1, 0]), [0])


def filtered_rows(x: Any, count: Any) -> Any:
    """(H, W, 3) to (count, W, 3), by torch's triangle filter, which widens as the image shrinks."""

    def floats(values: Any) -> Any:
        return onnx.Cast(values, to=TensorProto.FLOAT)

    def first_numbers(count: Any) -> Any:
        return floats(onnx.Range(0, onnx.Cast(count, to=TensorProto.INT64), 1))

    height = floats(onnx.Gather(onnx.Shape(x), 0))
    step = onnx.Div(height, floats(count))
    reach = onnx.Max(step, 1.0)
    centres = onnx.Unsqueeze(onnx.Sub(onnx.Mul(onnx.Add(first_numbers(count), 0.5), step), 0.5), [1])  # (count, 1)
    rows = onnx.Add(onnx.Ceil(onnx.Sub(centres, reach)), first_numbers(onnx.Add(onnx.Mul(reach, 2.0), 1.0)))
    inside = onnx.Min(onnx.Max(rows, 0.0), onnx.Sub(height, 1.0))  # (count, taps)
    weights = onnx.Relu(onnx.Sub(reach, onnx.Abs(onnx.Sub(rows, centres))))
    weights = onnx.Mul(weights, floats(onnx.Equal(rows, inside)))
    weights = onnx.Unsqueeze(onnx.Div(weights, onnx.ReduceSum(weights, [1])), [1])  # (count, 1, taps)
    taps = onnx.Gather(onnx.Flatten(x), onnx.Cast(inside, to=TensorProto.INT64))  # (count, taps, W * 3)
    return onnx.Reshape(onnx.MatMul(weights, taps), [0, -1, 3])


def pad_to_nodes(x: Any, size: Any) -> Any:
    return onnx.Pad(x, onnx.Concat(onnx.Constant(value_ints=[0] * 6), onnx.Sub(size, onnx.Shape(x, start=2)), axis=0))


def roi_pool_nodes(x: Any, rois: Any, spatial_scale: float, height: int, width: int) -> Any:
    pooled = onnx.MaxRoiPool(x, rois, pooled_shape=[height, width], spatial_scale=spatial_scale)
    return pooled, onnx.Identity(pooled)  # in place of the indices, which only the backward pass reads


BACKEND = Backend(nms=nms, top_scores=top_scores, roi_pool=roi_pool, roi_align=roi_align, zero_padding=zero_padding)
TRANSLATIONS: dict[Any, Any] = {
    survivors: survivors_nodes,
    resize: resize_nodes,
    pad_to: pad_to_nodes,
    torch.ops.torchvision.roi_pool.default: roi_pool_nodes,
}
