"""Files or arrays in, `Detections` out."""

import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, overload

import numpy as np
from PIL import Image

if TYPE_CHECKING or __package__:
    from . import data, model, utils
else:
    import data
    import model
    import utils

Source = str | os.PathLike[str] | bytes | IO[bytes] | model.engine.Pixels

PREVIEW_SIDE = 1024
PRINTED_ROWS = 20


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one image, best first. Index it as an array: `found[0]`, `found[found.scores > 0.9]`."""

    bbox: np.ndarray  # (D, 4): y_min, x_min, y_max, x_max, in the image's own pixels
    labels: np.ndarray
    scores: np.ndarray
    class_names: Sequence[str]
    size: tuple[int, ...]  # the image's (H, W)
    path: Path | None = None
    pixels: Any = field(default=None, repr=False)  # only where there is no image file to read again
    frame: int | None = None  # in a video, from 0
    time: float | None = None  # seconds since its first frame

    @property
    def xyxy(self) -> np.ndarray:
        return self.bbox[:, [1, 0, 3, 2]]

    @property
    def names(self) -> list[str]:
        return [self.class_names[label] for label in self.labels]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, bbox=self.bbox[rows], labels=self.labels[rows], scores=self.scores[rows])

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def filter(self, *names: str, min_score: float = 0) -> "Detections":
        """Only these classes, if any are named, and only scores from `min_score` up."""
        labels = [data.find_class(name, self.class_names) for name in names]
        if None in labels:
            unknown = names[labels.index(None)]
            raise ValueError(f"the detector has no class {unknown!r}; it has {', '.join(self.class_names)}")
        wanted = np.isin(self.labels, np.array(labels)) if names else True
        return self[wanted & (self.scores >= min_score)]

    def to_records(self) -> list[dict[str, Any]]:
        """One dict of plain values for each detection."""
        columns = (self.names, self.labels.tolist(), self.scores.astype(float).round(5).tolist())
        corners = self.xyxy.astype(float).round(2).T.tolist()
        keys = ("name", "label", "score", "x_min", "y_min", "x_max", "y_max")
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, *corners, strict=True)]

    def draw(self) -> Image.Image:
        pixels = self.pixels
        if pixels is None and self.path is not None:
            if self.frame is None:
                pixels = data.read_image(self.path)
            else:
                pixels = next(islice(data.read_frames(self.path), self.frame, None)).pixels
        return utils.vis_bbox(pixels, self.bbox, self.labels, self.scores, self.class_names)

    def __repr__(self) -> str:
        source = utils.printable(str(self.path or "an image"))
        source = source if self.frame is None else f"frame {self.frame} of {source}"
        title = f"{len(self)} detection{'s' * (len(self) != 1)} in {source} ({self.size[1]}x{self.size[0]})"
        shown = self[:PRINTED_ROWS]
        rows = [
            (name, f"{score:.2f}", *(f"{corner:.0f}" for corner in box))
            for name, score, box in zip(shown.names, shown.scores, shown.xyxy, strict=True)
        ]
        table = [utils.format_table([("name", "score", "x_min", "y_min", "x_max", "y_max"), *rows])] if rows else []
        return "\n".join([title, *table, *["..."] * (len(self) > PRINTED_ROWS)])

    def _repr_jpeg_(self) -> bytes:
        picture, file = self.draw(), io.BytesIO()
        picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
        picture.save(file, "JPEG", quality=90)
        return file.getvalue()


class Detector:
    """A model that takes paths, folders, videos, image files' bytes, PIL images, arrays and tensors."""

    def __init__(self, net: model.FasterRCNN, score_thresh: float | None = None, workers: int = 8):
        self.net = net
        self.score_thresh = usual_threshold(net) if score_thresh is None else score_thresh
        self.workers = workers

    @classmethod
    def load(cls, path: str | os.PathLike[str], score_thresh: float | None = None, **options: Any) -> "Detector":
        """Open a checkpoint, or "coco". The options are those of `FasterRCNN.load`."""
        return cls(model.FasterRCNN.load(path, **options), score_thresh)

    @property
    def class_names(self) -> Sequence[str]:
        return self.net.label_names

    @overload
    def __call__(self, source: list[Any] | tuple[Any, ...], score_thresh: float | None = None) -> list[Detections]: ...
    @overload
    def __call__(self, source: Image.Image | bytes, score_thresh: float | None = None) -> Detections: ...
    @overload
    def __call__(
        self, source: Iterator[Path | model.engine.Pixels], score_thresh: float | None = None
    ) -> Iterator[Detections]: ...
    @overload
    def __call__(self, source: Source, score_thresh: float | None = None) -> Any: ...  # a folder or a 4-D array is many

    def __call__(self, source: Any, score_thresh: float | None = None) -> Any:
        """`Detections` for one image, a list for a list or a 4-D batch, and else an iterator."""
        if is_path(source) and os.path.isdir(source):
            if not (files := data.list_images(source)):
                raise data.DataError(f"{source}: holds no images")
            return self.stream(files, score_thresh)
        if is_path(source) and data.is_video(source):
            return (found for _, found in self.frames(source, score_thresh))
        if isinstance(source, Iterator) and not is_encoded(source):
            return self.stream(source, score_thresh)
        if isinstance(source, list | tuple) or getattr(source, "ndim", None) == 4:
            return list(self.stream(source, score_thresh))
        return next(self.stream(iter([source]), score_thresh))

    def stream(
        self,
        images: Iterable[Source],
        score_thresh: float | None = None,
        on_error: Callable[[Exception], None] | None = None,
    ) -> Iterator[Detections]:
        """Results in order, with only a few images in memory. With `on_error`, unreadable files go there instead.

        A collection is read ahead and batched. An iterator, such as a camera's, has each image answered as it comes.
        """
        score_thresh = self._threshold(score_thresh)
        at_hand = isinstance(images, Collection)
        window = model.engine.window_length(self.net) if at_hand else 1
        failures: list[Exception] = []

        def photos() -> Iterator[model.engine.Photo]:
            for photo in data.prefetch(self._try_reading, images, self.workers if at_hand else 0, 2 * window):
                if not isinstance(photo, Exception):
                    yield photo
                elif on_error is not None:
                    on_error(photo)
                else:  # raised once the images before it have been answered
                    failures.append(photo)
                    return

        for photo, found in model.engine.predict_photos(self.net, photos(), score_thresh, window):
            pixels = None if photo.source else photo.pixels
            yield Detections(found.bbox, found.label, found.score, self.class_names, photo.size, photo.source, pixels)
        if failures:
            raise failures[0]

    def frames(
        self, video: str | os.PathLike[str], score_thresh: float | None = None
    ) -> Iterator[tuple[data.Frame, Detections]]:
        """Each frame of a video with what it shows. Frames are decoded a little ahead."""
        threshold, window = self._threshold(score_thresh), model.engine.window_length(self.net)
        frames = data.read_ahead(data.read_frames(video), self.workers, window + 1)
        photos = (model.engine.Photo(frame.pixels, frame.pixels.shape[1:], frame) for frame in frames)
        for (pixels, size, frame), found in model.engine.predict_photos(self.net, photos, threshold, window):
            origin = Path(video), pixels, frame.number, float(frame.time)
            yield frame, Detections(found.bbox, found.label, found.score, self.class_names, size, *origin)

    def _threshold(self, given: float | None) -> float:
        threshold = self.score_thresh if given is None else given
        if not 0 <= threshold <= 1:
            raise ValueError(f"score_thresh must lie in 0..1, not {threshold}")
        return threshold

    def _least_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return data.decode_size(self.net.preprocessor.resized_size(size))

    def _try_reading(self, source: Any) -> model.engine.Photo | data.ImageError:
        try:
            if is_path(source):
                shrunk, size = data.read_shrunk(source, None if self.net.tile else self._least_size)
                return model.engine.Photo(shrunk, size, Path(source))
            decoded = data.as_image(source) if is_encoded(source) or isinstance(source, Image.Image) else source
        except data.ImageError as error:
            return error
        pixels = model.engine.as_pixels(decoded).clone()  # a camera may refill its buffer
        return model.engine.Photo(pixels, tuple(pixels.shape[1:]))


def usual_threshold(net: model.FasterRCNN) -> float:
    return model.SCORE_THRESHOLDS["visualize"] if net.best_thresh is None else net.best_thresh


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def is_encoded(source: object) -> bool:
    return isinstance(source, bytes | bytearray | memoryview) or hasattr(source, "read")
