"""Videos as upright frames, and frames as a video, through PyAV."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .errors import DataError
from .images import PathLike

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".wmv")
# FFmpeg knows many more, such as playlists, which would open other files and addresses.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf"
USUAL_RATE = Fraction(25)  # of a file that states none
MISSING_FRAMES = 2.5  # a file that ends so much before its stated length has been cut off
BT709 = 1  # FFmpeg's number for the colours of HD video
HD_COLOURS = {"dst_colorspace": "ITU709", "dst_color_range": "MPEG", "interpolation": "FAST_BILINEAR"}

log = logging.getLogger("frcnn")


class Frame(NamedTuple):
    pixels: np.ndarray  # uint8 (3, H, W), RGB and upright
    number: int  # from 0
    time: Fraction  # seconds since the first frame
    duration: Fraction
    clock: Fraction  # the step in which the file counts time
    pixel_shape: Fraction  # width over height


def is_video(path: PathLike) -> bool:
    return os.fspath(path).lower().endswith(VIDEO_SUFFIXES)


def import_av() -> Any:
    try:
        import av
    except ImportError:
        raise DataError("videos need the video extra: pip install av") from None
    return av


def read_frames(path: PathLike) -> Iterator[Frame]:
    """One at a time. A damaged or cut-off file gives the frames that it has, and a warning."""
    av = import_av()
    try:
        with (
            open(path, "rb") as file,
            av.open(file, options={"format_whitelist": CONTAINERS}) as container,
        ):
            if (stream := container.streams.best("video")) is None:
                raise DataError(f"{path}: holds no video")
            yield from timed(decoded(container, stream, path), stream)
    except av.FFmpegError as error:
        raise DataError(
            f"{path}: unreadable video; it is damaged, or cut off before its index ({error.strerror})"
        ) from None
    except OSError as error:
        raise DataError(f"{path}: unreadable video ({error.strerror})") from None


def decoded(container: Any, stream: Any, path: PathLike) -> Iterator[Any]:
    av, count, damaged, end = import_av(), 0, False, 0.0
    try:
        for packet in container.demux():  # of every stream, since the stated length is the longest one's
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != stream.index:
                continue
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                frames, damaged = [], True
            damaged |= packet.is_corrupt
            count += len(frames)
            yield from frames
    except av.InvalidDataError:
        damaged = True
    if not count:
        raise DataError(f"{path}: unreadable video (no frame can be decoded)")
    rate = stream.guessed_rate or USUAL_RATE
    stated = float(stream.frames / rate) if container.format.name == "avi" else (container.duration or 0) / av.time_base
    if damaged or end < stated - MISSING_FRAMES / rate:
        log.warning(f"{path} is cut off or damaged; its {count:,} readable frames were used")


def timed(frames: Iterator[Any], stream: Any) -> Iterator[Frame]:
    clock, usual = stream.time_base, 1 / (stream.guessed_rate or USUAL_RATE)
    start, time = None, -usual
    for number, frame in enumerate(frames):
        stamp = time + usual if frame.pts is None else frame.pts * clock
        start = stamp if start is None else start
        time = stamp - start if stamp - start > time else time + usual  # a broken clock must not run backwards
        pixels, sideways = upright(frame)
        shape = Fraction(stream.sample_aspect_ratio or 1) ** (-1 if sideways else 1)
        yield Frame(pixels.transpose(2, 0, 1), number, time, (frame.duration or 0) * clock or usual, clock, shape)


def upright(frame: Any) -> tuple[np.ndarray, bool]:
    """(H, W, 3) as a player shows it, and whether that is sideways. Its matrix takes (x, y) to (ax + cy, bx + dy)."""
    pixels = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return pixels, False
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    picture, sideways = Image.fromarray(pixels), abs(b) > abs(a)
    turns = Image.Transpose.TRANSPOSE, Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM
    for turn, needed in zip(turns, (sideways, a + c < 0, b + d < 0), strict=True):
        picture = picture.transpose(turn) if needed else picture
    return np.array(picture), sideways


class VideoWriter:
    """H.264 in MP4, without sound. The first picture sets the size."""

    def __init__(self, container: Any):
        self._container = container
        self._stream: Any = None
        self._converter = import_av().video.reformatter.VideoReformatter()
        self._durations: dict[int, int] = {}  # by time stamp, until the encoder gives the frame back

    def write(self, picture: Image.Image, like: Frame) -> None:
        stream = self._stream = self._stream or self._new_stream(picture, like)
        if picture.width % 2 or picture.height % 2:  # players need even sides
            picture = picture.crop((0, 0, picture.width + picture.width % 2, picture.height + picture.height % 2))
        frame = import_av().VideoFrame.from_numpy_buffer(np.asarray(picture), format="rgb24")
        codec = stream.codec_context
        frame = self._converter.reformat(frame, codec.width, codec.height, "yuv420p", **HD_COLOURS)
        frame.pts, frame.time_base = round(like.time / like.clock), like.clock
        self._durations[frame.pts] = round(like.duration / like.clock)
        self.encode(frame)

    def encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame) if self._stream else ():
            packet.duration = self._durations.pop(packet.pts)
            self._container.mux(packet)

    def _new_stream(self, picture: Image.Image, like: Frame) -> Any:
        rate = (1 / like.duration).limit_denominator(1001)
        stream = self._container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "21"})
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in picture.size)
        codec.time_base = stream.time_base = like.clock
        codec.colorspace, codec.sample_aspect_ratio = BT709, like.pixel_shape
        return stream


@contextmanager
def writing_video(path: Path) -> Iterator[VideoWriter]:
    with open(path, "wb") as file, import_av().open(file, "w", format="mp4") as container:
        writer = VideoWriter(container)
        yield writer
        writer.encode(None)  # the frames that it still holds
