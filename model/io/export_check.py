"""Whether ONNX Runtime gives a model's own detections from its exported graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..boxes import bbox_iou, swap_axes
from ..engine import Network, predict_images


class Tolerance(NamedTuple):
    iou: float
    score: float
    share: float  # of the detections that may differ more: the last bits can decide a near tie in NMS either way


TOLERANCES = {"fp32": Tolerance(0.98, 0.01, 0.05), "fp16": Tolerance(0.95, 0.02, 0.1)}


def verify(
    graph: bytes, net: Network, score_thresh: float, images: Sequence[np.ndarray], precision: str = "fp32"
) -> int:
    """Raises if they differ on the (H, W, 3) images. Returns the number of detections that agree."""
    import onnxruntime

    session, allowed = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]), TOLERANCES[precision]
    agreed = differing = 0
    for image, ours in zip(images, predict_images(net, images, score_thresh), strict=True):
        xyxy, labels, scores = map(torch.from_numpy, session.run(None, {"image": np.ascontiguousarray(image)}))
        own_boxes, own_labels, own_scores = map(torch.from_numpy, ours[:3])
        boxes = swap_axes(xyxy)
        twins = (bbox_iou(own_boxes, boxes) > allowed.iou) | ((own_boxes[:, None] - boxes).abs().amax(2) < 0.1)
        twins &= (own_labels[:, None] == labels) & ((own_scores[:, None] - scores).abs() < allowed.score)
        agreed += int(twins.any(1).sum())
        # A score at the threshold may fall on either side of it.
        clear = score_thresh * (1 + allowed.score)
        differing += int(max((~twins.any(1) & (own_scores > clear)).sum(), (~twins.any(0) & (scores > clear)).sum()))
    if differing > allowed.share * (agreed + differing):
        raise ValueError(f"ONNX Runtime gave only {agreed} of {agreed + differing} detections as the model does")
    return agreed
