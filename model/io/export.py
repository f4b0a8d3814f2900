"""A detector as one ONNX graph, traced from the code that `predict` runs."""

import copy
import json
import logging
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import ops
from ..boxes import swap_axes
from ..engine import Runtime, predict_images
from ..engine.runtime import MIN_SIDE
from ..padding import round_up
from .export_check import TOLERANCES, verify
from .export_sizes import ResizedSize
from .storable import Storable

OPSET = 18
BETWEEN = ("prepared", "sizes", "original_sizes")
OUTPUTS = ("xyxy", "labels", "scores")
ENOUGH_DETECTIONS = 20
LARGE_WEIGHT = 4096  # numbers; biases, norms and anchors are fewer


class TracingRuntime(Runtime):
    def execution(self, device: torch.device) -> ops.Execution:
        from ..ops.onnx import BACKEND

        return ops.Execution(BACKEND)

    def pad(self, x: Tensor, step: int) -> Tensor:
        return x  # `Preparation` has padded it


class Preparation(nn.Module):
    def __init__(self, net: Storable):
        super().__init__()
        self.preprocessor, self.step = net.preprocessor, net.size_divisor
        self.resized_size = None if net.tile else ResizedSize(net.preprocessor)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        from ..ops.onnx import pad_to, resize

        original = torch.stack([torch.scalar_tensor(side, dtype=torch.int64) for side in image.shape[:2]])
        x, size = image.float().permute(2, 0, 1)[None], original
        if self.resized_size is not None:
            size = self.resized_size(original)
            x = resize(x, size, self.preprocessor.antialias)
        canvas = round_up(size, self.step).clamp(min=MIN_SIDE)
        return pad_to(self.preprocessor.normalise(x), canvas), size[None], original[None]


class Detection(nn.Module):
    def __init__(self, net: Storable, score_thresh: float):
        super().__init__()
        self.net, self.score_thresh = net, score_thresh

    def forward(self, x: Tensor, sizes: Tensor, original_sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows = self.net.detect(x, sizes, original_sizes, self.score_thresh)[0][0]
        rows = rows.index_select(0, (rows[:, 5] > 0).nonzero()[:, 0])
        return swap_axes(rows[:, :4]), rows[:, 4].long(), rows[:, 5]


def export_onnx(
    net: Storable, score_thresh: float | None = None, images: Sequence[np.ndarray] = (), precision: str = "fp32"
) -> bytes:
    """The serialised graph, once ONNX Runtime has given the model's own detections on the (H, W, 3) `images`.

    Input `image`: uint8 RGB (H, W, 3) of any size. Outputs `xyxy`, `labels` and `scores`, in its pixels, best first.
    In `precision` fp16 the weights are stored so, and the arithmetic stays fp32.
    """
    if precision not in TOLERANCES:
        raise ValueError(f"a graph's precision is fp32 or fp16, not {precision}")
    score_thresh = net.score_thresh if score_thresh is None else score_thresh
    net = copy.deepcopy(net).cpu().eval().requires_grad_(False)
    graph = serialised(net, score_thresh, precision)
    images = [image[: net.tile or None, : net.tile or None] for image in images]
    if images and not verify(graph, net, score_thresh, images, precision):
        # Nothing on both sides proves nothing, so the same network is tried at a threshold that keeps something.
        scores = np.sort(np.concatenate([found.score for found in predict_images(net, images, 0)]))
        lower = float(scores[-ENOUGH_DETECTIONS:][0]) * 0.9 if len(scores) else 0
        if not verify(serialised(net, lower, precision), net, lower, images, precision):
            raise ValueError(
                "the detector finds nothing in these images at any threshold, so its graph cannot be checked"
            )
    return graph


def serialised(net: Storable, score_thresh: float, precision: str) -> bytes:
    import onnx

    net.runtime = TracingRuntime("fp32")
    free, size = torch.export.Dim.DYNAMIC, torch.tensor([[224, 288]])
    first = trace(Preparation(net), [torch.zeros(50, 70, 3).byte()], [{0: free, 1: free}], ["image"], BETWEEN)
    inputs = [torch.zeros(1, 3, 224, 288), size, size.clone()]
    second = trace(Detection(net, score_thresh), inputs, [{2: free, 3: free}, None, None], BETWEEN, OUTPUTS)
    net.runtime = Runtime("fp32")
    if precision == "fp16":
        store_in_halves(second.graph)

    first = onnx.compose.add_prefix(first, "prepare/", rename_inputs=False)
    graph = onnx.compose.merge_models(first, second, [(f"prepare/{name}", name) for name in BETWEEN])
    for axis, name in zip(graph.graph.input[0].type.tensor_type.shape.dim, ("height", "width"), strict=False):
        axis.dim_param = name
    for output in graph.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"
    properties = {"class_names": net.label_names, "score_thresh": score_thresh} | (
        {"tile": net.tile} if net.tile else {}
    )
    onnx.helper.set_model_props(graph, {name: json.dumps(value) for name, value in properties.items()})
    return graph.SerializeToString()


def store_in_halves(graph: Any) -> None:
    """Each large weight as fp16, with a cast that a runtime does once. Coordinates would not survive fp16 sums."""
    from onnx import TensorProto, helper, numpy_helper

    for tensor in graph.initializer:
        if tensor.data_type != TensorProto.FLOAT or math.prod(tensor.dims) < LARGE_WEIGHT:
            continue
        if np.abs(values := numpy_helper.to_array(tensor)).max() <= np.finfo(np.float16).max:
            graph.node.insert(0, helper.make_node("Cast", [f"{tensor.name}/fp16"], [tensor.name], to=TensorProto.FLOAT))
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{tensor.name}/fp16"))


def trace(
    module: nn.Module, inputs: list[Tensor], free_axes: list[Any], names: Sequence[str], outputs: Sequence[str]
) -> Any:
    from ..ops.onnx import TRANSLATIONS

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs),
            dynamic_shapes=free_axes,
            input_names=names,
            output_names=outputs,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    del graph.graph.value_info[:]  # the two halves name their free sizes alike, and a runtime would take them as equal
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the exporting machine's paths
    return graph
