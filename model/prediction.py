"""Running `FasterRCNN.detect` on any number of images: group them by shape, launch, and bring the results home."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from .batch import Sizes, to_device
from .pixels import as_pixels

if TYPE_CHECKING:
    from .faster_rcnn import FasterRCNN

GPU_BATCH = 8  # a power of two
Size = tuple[int, ...]


class Prediction(NamedTuple):
    """One image's detections, best first, and the RPN's proposals, all in its original pixels."""

    bbox: np.ndarray
    label: np.ndarray
    score: np.ndarray
    roi: np.ndarray


def predict_images(
    net: FasterRCNN, imgs: Iterable[Any], score_thresh: float, original_sizes: Sequence[Size] | None = None
) -> list[Prediction]:
    """Predict on RGB images. `original_sizes` are their full sizes, where they were shrunk while decoding."""
    one_image = isinstance(imgs, str | Image.Image) or getattr(imgs, "ndim", None) in (2, 3)
    images = [as_pixels(image) for image in ([imgs] if one_image else imgs)]
    original_sizes = original_sizes or [tuple(image.shape[1:]) for image in images]
    sizes = net.preprocessor.resized_sizes(torch.tensor(original_sizes).view(-1, 2)).tolist()

    def prepare(group: list[int], canvas: Size) -> Tensor:
        return net.preprocessor([images[i] for i in group], [sizes[i] for i in group], canvas, net.device)

    return run(net, prepare, sizes, original_sizes, score_thresh)


def window_length(net: FasterRCNN) -> int:
    """How many images of a stream to predict on at once. A GPU needs enough to fill batches of one shape."""
    return 4 * GPU_BATCH if net.device.type == "cuda" else 1


def predict_prepared(
    net: FasterRCNN, imgs: Iterable[Any], original_sizes: Sizes, score_thresh: float
) -> list[Prediction]:
    """Predict on (3, H, W) images that are already resized and normalised."""
    images = [to_device(image, net.device, torch.float32) for image in imgs]
    originals = [tuple(int(side) for side in size) for size in cast(Any, original_sizes)]
    if len(originals) != len(images) or any(image.dim() != 3 or len(image) != 3 for image in images):
        raise ValueError("with `sizes`, give prepared (3, H, W) images and one original (H, W) for each")

    def prepare(group: list[int], canvas: Size) -> Tensor:
        return torch.cat([net.pad(images[i][None]) for i in group])

    return run(net, prepare, [tuple(image.shape[1:]) for image in images], originals, score_thresh)


def run(
    net: FasterRCNN,
    prepare: Callable[[list[int], Size], Tensor],
    sizes: Sequence[Size],
    original_sizes: Sequence[Size],
    score_thresh: float,
) -> list[Prediction]:
    runtime, device = net.runtime, net.device

    def detect(x: Tensor, both_sizes: Tensor) -> tuple[Tensor, Tensor]:
        with evaluation_mode(net), runtime.weights.in_use():
            return net.detect(x, both_sizes[:, 0], both_sizes[:, 1], score_thresh)

    launched = []
    with runtime.lock, torch.inference_mode(False), torch.no_grad():
        settings = ("predict", score_thresh, runtime.refresh(net))
        canvases = [net.canvas_size(size) for size in sizes]
        for group in same_shape_groups(canvases, GPU_BATCH if device.type == "cuda" else 1):
            both_sizes = to_device([(sizes[i], original_sizes[i]) for i in group], device, torch.int64)
            outputs = runtime.graphs.run(detect, settings, prepare(group, canvases[group[0]]), both_sizes)
            launched.append((group, [output.to("cpu", non_blocking=True) for output in outputs]))
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()

    found = {}
    for group, (detections, proposals) in launched:
        for index, rows, roi in zip(group, detections.numpy(), proposals.numpy(), strict=True):
            rows = rows[rows[:, 5] > 0]
            label = rows[:, 4].astype(np.int64)
            found[index] = Prediction(rows[:, :4].copy(), label, rows[:, 5].copy(), roi[roi[:, 2] > roi[:, 0]])
    return [found[index] for index in range(len(sizes))]


def same_shape_groups(canvases: Sequence[Size], largest: int) -> Iterator[list[int]]:
    """Indices of equal canvases, in groups whose sizes are powers of two, so that few CUDA graphs serve."""
    by_canvas = defaultdict(list)
    for index, canvas in enumerate(canvases):
        by_canvas[canvas].append(index)
    for indices in by_canvas.values():
        while indices:
            count = min(largest, 1 << (len(indices).bit_length() - 1))
            yield indices[:count]
            del indices[:count]


@contextmanager
def evaluation_mode(net: nn.Module) -> Iterator[None]:
    training = [module for module in net.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
