"""Running a model's `detect` on any number of images: group them by shape, launch, and bring the results home."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from .. import ops
from .memory import OutOfMemory, unless_out_of_memory
from .network import Network
from .pixels import Pixels, as_pixels
from .snapshot import parts_of
from .tiles import Tiling

GPU_BATCH = 8  # a power of two
Size = tuple[int, ...]
Prepare = Callable[[list[int], Size], Tensor]  # the images with these indices, as one batch of this size

log = logging.getLogger("frcnn")


class Photo(NamedTuple):
    """An image to predict on."""

    pixels: Pixels
    size: Size  # its own (H, W); the pixels may have been shrunk while they were decoded
    source: Any = None  # the caller's, to know the result by


class Prediction(NamedTuple):
    """One image's detections, best first, and the RPN's proposals, all in its original pixels."""

    bbox: np.ndarray
    label: np.ndarray
    score: np.ndarray
    roi: np.ndarray


def predict_photos(
    net: Network, photos: Iterable[Photo], score_thresh: float, window: int
) -> Iterator[tuple[Photo, Prediction]]:
    """Results in order, with `window` photos in memory at a time."""
    for taken in batched(photos, window):
        images = [as_pixels(photo.pixels) for photo in taken]
        yield from zip(taken, predict_pixels(net, images, [photo.size for photo in taken], score_thresh), strict=True)


def window_length(net: Network) -> int:
    """How many images of a stream to predict on at once. A GPU needs enough to fill batches of one shape."""
    return 1 if net.device.type == "cpu" or net.tile else 4 * GPU_BATCH


def batching_order(net: Network, sizes: Sequence[Size]) -> list[int]:
    """For images of these resized sizes. Like shapes make full batches, and the largest first sizes the pool."""
    canvases = [net.canvas_size(size) for size in sizes]
    return sorted(range(len(sizes)), key=lambda index: (-math.prod(canvases[index]), canvases[index]))


def predict_images(net: Network, imgs: Any, score_thresh: float) -> list[Prediction]:
    """Predict on RGB images, or on one."""
    one_image = isinstance(imgs, str | bytes | os.PathLike | Image.Image) or getattr(imgs, "ndim", None) in (2, 3)
    images = [as_pixels(image) for image in ([imgs] if one_image else imgs)]
    return predict_pixels(net, images, [tuple(image.shape[1:]) for image in images], score_thresh)


def predict_pixels(
    net: Network, images: Sequence[Tensor], original_sizes: Sequence[Size], score_thresh: float
) -> list[Prediction]:
    if net.tile:
        return [predict_tiled(net, image, Tiling(image.shape[1:], net.tile), score_thresh) for image in images]
    sizes = net.preprocessor.resized_sizes(torch.tensor(original_sizes).view(-1, 2)).tolist()
    return predict_resized(net, images, sizes, original_sizes, score_thresh)


def predict_tiled(net: Network, image: Tensor, tiling: Tiling, score_thresh: float) -> Prediction:
    views = [image[:, top:bottom, left:right] for top, left, bottom, right in tiling.windows.tolist()]
    own_sizes = [tuple(view.shape[1:]) for view in views]
    sizes = [net.preprocessor.resized_size(size) if max(size) > tiling.side else size for size in own_sizes]
    found = predict_resized(net, views, sizes, own_sizes, score_thresh)
    merged = tiling.merge([(one.bbox, one.label, one.score) for one in found], net.nms_thresh)
    bbox, label, score = (column[: net.max_detections] for column in merged)
    return Prediction(bbox, label, score, tiling.placed([one.roi for one in found]))


def predict_resized(
    net: Network, images: Sequence[Tensor], sizes: Sequence[Size], original_sizes: Sequence[Size], score_thresh: float
) -> list[Prediction]:
    def prepare(group: list[int], canvas: Size) -> Tensor:
        return net.preprocessor([images[i] for i in group], [sizes[i] for i in group], canvas, net.device)

    return run(net, prepare, sizes, original_sizes, score_thresh)


def predict_prepared(
    net: Network, imgs: Iterable[Any], original_sizes: Iterable[Sequence[int]], score_thresh: float
) -> list[Prediction]:
    """Predict on (3, H, W) images that are already resized and normalised."""
    images = list(imgs)
    originals = [tuple(int(side) for side in size) for size in original_sizes]
    if len(originals) != len(images) or any(image.ndim != 3 or len(image) != 3 for image in images):
        raise ValueError("with `sizes`, give prepared (3, H, W) images and one original (H, W) for each")

    def prepare(group: list[int], canvas: Size) -> Tensor:
        return torch.cat([net.pad(ops.to_device(images[i], net.device, torch.float32)[None]) for i in group])

    return run(net, prepare, [tuple(image.shape[1:]) for image in images], originals, score_thresh)


def run(
    net: Network, prepare: Prepare, sizes: Sequence[Size], original_sizes: Sequence[Size], score_thresh: float
) -> list[Prediction]:
    def launch(group: list[int], canvas: Size) -> list[Tensor]:
        both_sizes = ops.to_device([(sizes[i], original_sizes[i]) for i in group], net.device, torch.int64)
        outputs = detect_batch(net, prepare(group, canvas), both_sizes, float(score_thresh))
        return [output.to("cpu", non_blocking=True) for output in outputs]

    with net.runtime.lock, torch.inference_mode(False), torch.no_grad():
        launched = list(in_batches(net, [net.canvas_size(size) for size in sizes], launch))
        if net.device.type == "cuda":
            torch.cuda.current_stream(net.device).synchronize()

    found = {}
    for group, (detections, proposals) in launched:
        for index, rows, roi in zip(group, detections.numpy(), proposals.numpy(), strict=True):
            rows = rows[rows[:, 5] > 0]
            label = rows[:, 4].astype(np.int64)
            found[index] = Prediction(rows[:, :4].copy(), label, rows[:, 5].copy(), roi[roi[:, 2] > roi[:, 0]])
    return [found[index] for index in range(len(sizes))]


def detect_batch(net: Network, x: Tensor, both_sizes: Tensor, score_thresh: float) -> Sequence[Tensor]:
    def detect(x: Tensor, both_sizes: Tensor) -> tuple[Tensor, Tensor]:
        return net.detect(x, both_sizes[:, 0], both_sizes[:, 1], score_thresh)

    graphs, inputs = net.runtime.graphs.prediction, [x, both_sizes]
    early = graphs.replay_unchecked(inputs, score_thresh)  # the checks take as long as the GPU does, so they overlap
    with evaluation_mode(net):
        if not net.can_record():
            graphs.drop()
            return detect(*inputs)
        refreshed, watched = net.runtime.weights.refresh(), parts_of(net)
        if early is not None and not refreshed and graphs.still_hold(watched):
            return early
        return graphs.run(detect, inputs, watched, score_thresh)


def in_batches(
    net: Network, canvases: Sequence[Size], launch: Callable[[list[int], Size], list[Tensor]]
) -> Iterator[tuple[list[int], list[Tensor]]]:
    """Launch equal canvases together, in groups whose sizes are powers of two, so that few CUDA graphs serve."""
    runtime, by_canvas = net.runtime, defaultdict(list)
    for index, canvas in enumerate(canvases):
        by_canvas[canvas].append(index)
    for (height, width), waiting in by_canvas.items():
        while waiting:
            most = min(len(waiting), largest_batch(net.device), max(1, runtime.most_pixels / (height * width)))
            group = waiting[: 1 << (int(most).bit_length() - 1)]
            if (outputs := unless_out_of_memory(partial(launch, group, (height, width)))) is not None:
                yield group, outputs
                del waiting[: len(group)]
            elif runtime.graphs.make_room(runtime.graphs.prediction):
                continue
            elif len(group) > 1:
                runtime.most_pixels = len(group) // 2 * height * width
                log.warning(f"memory ran out, so images of {width}x{height} are predicted {len(group) // 2} at a time")
            else:
                raise OutOfMemory(
                    f"{net.device} ran out of memory on one image of {width}x{height}; lower --min-size and --max-size"
                )


def largest_batch(device: torch.device) -> int:
    return 1 if device.type == "cpu" else GPU_BATCH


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
