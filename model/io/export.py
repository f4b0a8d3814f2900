"""A detector as one ONNX graph, traced from the code that `predict` runs."""

import copy
import json
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import ops
from ..boxes import bbox_iou, swap_axes
from ..engine import Runtime, predict_images
from ..engine.runtime import MIN_SIDE
from ..padding import round_up
from .storable import Storable

OPSET = 18
BETWEEN = ("prepared", "sizes", "original_sizes")
OUTPUTS = ("xyxy", "labels", "scores")
LEAST_AGREEMENT = 0.95  # the last bits can decide a near tie in NMS either way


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

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        from ..ops.onnx import pad_to, resize

        original = torch.stack([torch.scalar_tensor(side, dtype=torch.int64) for side in image.shape[:2]])
        size = self.preprocessor.resized_sizes(original)
        x = resize(image.permute(2, 0, 1)[None].float(), size, self.preprocessor.antialias)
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


def export_onnx(net: Storable, score_thresh: float | None = None, images: Sequence[np.ndarray] = ()) -> bytes:
    """The serialised graph, once ONNX Runtime has given the model's own detections on the (H, W, 3) `images`.

    Input `image`: uint8 RGB (H, W, 3) of any size. Outputs `xyxy`, `labels` and `scores`, in its pixels, best first.
    """
    import onnx

    score_thresh = net.score_thresh if score_thresh is None else score_thresh
    net = copy.deepcopy(net).cpu().eval().requires_grad_(False)
    net.runtime = TracingRuntime("fp32")
    free, size = torch.export.Dim.DYNAMIC, torch.tensor([[224, 288]])
    first = trace(Preparation(net), [torch.zeros(50, 70, 3).byte()], [{0: free, 1: free}], ["image"], BETWEEN)
    inputs = [torch.zeros(1, 3, 224, 288), size, size.clone()]
    second = trace(Detection(net, score_thresh), inputs, [{2: free, 3: free}, None, None], BETWEEN, OUTPUTS)

    first = onnx.compose.add_prefix(first, "prepare/", rename_inputs=False)
    graph = onnx.compose.merge_models(first, second, [(f"prepare/{name}", name) for name in BETWEEN])
    for axis, name in zip(graph.graph.input[0].type.tensor_type.shape.dim, ("height", "width"), strict=False):
        axis.dim_param = name
    for output in graph.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"
    onnx.helper.set_model_props(graph, {"class_names": json.dumps(net.label_names), "score_thresh": str(score_thresh)})
    serialised = graph.SerializeToString()
    net.runtime = Runtime("fp32")
    verify(serialised, net, score_thresh, images)
    return serialised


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


def verify(serialised: bytes, net: Storable, score_thresh: float, images: Sequence[np.ndarray]) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(serialised, providers=["CPUExecutionProvider"])
    for image, ours in zip(images, predict_images(net, images, score_thresh), strict=True):
        xyxy, labels, scores = map(torch.from_numpy, session.run(None, {"image": image}))
        boxes = swap_axes(torch.from_numpy(ours.bbox))
        close = (bbox_iou(boxes, xyxy) > 0.98) | ((boxes[:, None] - xyxy).abs().amax(2) < 0.1)
        alike = close & (torch.from_numpy(ours.label)[:, None] == labels)
        agreed = int((alike & ((torch.from_numpy(ours.score)[:, None] - scores).abs() < 0.01)).any(1).sum())
        if agreed < int(LEAST_AGREEMENT * max(alike.shape)):
            raise ValueError(f"ONNX Runtime gave only {agreed} of the model's {len(boxes)} detections, in {len(xyxy)}")
