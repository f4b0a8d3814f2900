"""Image files to RGB pixels, as a viewer shows them."""

import functools
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image

from .errors import MAX_PIXELS, ImageError, TooManyPixels

Size = tuple[int, int]  # (H, W)
PathLike = str | os.PathLike[str]

# Pillow knows many more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSE = {6: 8, 8: 6}  # every other orientation undoes itself
_SIDEWAYS = (5, 6, 7, 8)


def read_image(path: PathLike) -> np.ndarray:
    """uint8 RGB, CHW, turned upright by its EXIF orientation."""
    return decode(path)[0]


def read_shrunk(path: PathLike, at_least: Callable[[Size], Size]) -> tuple[np.ndarray, Size]:
    """The upright image and its full size. A large JPEG is shrunk while decoding, but not below `at_least(full)`."""
    return decode(path, at_least)


def as_image(x: PathLike | Image.Image) -> np.ndarray:
    """uint8 RGB, CHW and upright, from a path or a PIL image."""
    if not isinstance(x, Image.Image):
        return read_image(x)
    with _blaming(getattr(x, "filename", "") or "the PIL image"):
        _check_pixels(x)
        return _pixels(x, as_stored=False)


def read_sizes(path: PathLike) -> tuple[Size, Size]:
    """The upright size and the stored size, from the header alone."""
    with _open(path) as image:
        return _sizes(image)


def decode(
    path: PathLike, at_least: Callable[[Size], Size] | None = None, as_stored: bool = False
) -> tuple[np.ndarray, Size]:
    """The pixels and their size before any shrinking, upright or as stored."""
    with _open(path) as image:
        upright, stored = _sizes(image)
        full = stored if as_stored else upright
        if at_least is not None:
            height, width = (max(1, int(np.ceil(side))) for side in at_least(full))
            image.draft(None, (width, height) if full == stored else (height, width))
        return _pixels(image, as_stored), full


@contextmanager
def _open(path: PathLike) -> Iterator[Image.Image]:
    _silence_size_warning()
    with _blaming(path), Image.open(path, formats=_FORMATS) as image:
        _check_pixels(image)
        yield image


@functools.cache
def _silence_size_warning() -> None:
    """Pillow warns below our own limit. `catch_warnings` would not be safe in threads."""
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)


@contextmanager
def _blaming(file: PathLike) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise TooManyPixels(f"{file}: over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise ImageError(f"{file}: unreadable image (damaged, or not one of {', '.join(_FORMATS)})") from None
    except Exception as error:  # Pillow's decoders raise many types for damaged files
        raise ImageError(f"{file}: unreadable image ({getattr(error, 'strerror', None) or error})") from error


def _check_pixels(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _orientation(image: Image.Image) -> int:
    try:
        # PNG's own getexif decodes the whole image.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # a viewer shows the pixels whatever is wrong with the metadata
        return 1


def _sizes(image: Image.Image) -> tuple[Size, Size]:
    size = image.height, image.width
    turned = (image.width, image.height) if _orientation(image) in _SIDEWAYS else size
    return (size, turned) if image.format == "TIFF" else (turned, size)


def _pixels(image: Image.Image, as_stored: bool) -> np.ndarray:
    orientation = _orientation(image)
    if image.format == "TIFF":  # the one format that Pillow turns upright by itself
        orientation = _INVERSE.get(orientation, orientation) if as_stored else 1
    elif as_stored:
        orientation = 1
    image = _to_rgb(image)
    if orientation in _TO_UPRIGHT:
        image = image.transpose(_TO_UPRIGHT[orientation])
    return np.array(image).transpose(2, 0, 1)


def _to_rgb(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(grey: np.ndarray) -> np.ndarray:
    """Scale by the bit depth in use: sensors store 10, 12 or 14 bits in 16. Floats may be in 0..1."""
    values = np.nan_to_num(grey.astype(np.float32), copy=False, posinf=0, neginf=0)
    values -= min(values.min(), 0)
    peak = float(values.max())
    depths = (1, 8, 10, 12, 14, 16) if grey.dtype.kind == "f" else (8, 10, 12, 14, 16)
    white = next((2**bits - 1 for bits in depths if peak < 2**bits - 0.99), peak)
    return np.rint(values * (255 / white)).astype(np.uint8)
