"""Image files to RGB pixels, as a viewer shows them."""

import functools
import io
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from .deep_images import TIFF_SIGNATURES, DeepTiff, in_8_bits
from .errors import MAX_PIXELS, ImageError, TooManyPixels

Size = tuple[int, int]  # (H, W)
PathLike = str | os.PathLike[str]
Encoded = PathLike | bytes | bytearray | memoryview | IO[bytes]  # an image file: its path, its bytes, or opened

# Pillow knows many more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs", b"mif1", b"msf1")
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
_BAND_ROWS = 64  # of a shrunk image, made at a time
# Only JPEG shrinks as it is decoded. Other files are whole for a moment, so threads take turns at the huge ones.
_HUGE_PIXELS = 16_000_000
_HUGE_TURNS = threading.Semaphore(2)


def read_image(source: Encoded) -> np.ndarray:
    """uint8 RGB, CHW, turned upright by its EXIF orientation. Takes a path, a file's bytes or a binary file object."""
    return decode(source)[0]


def read_shrunk(source: Encoded, at_least: Callable[[Size], Size] | None) -> tuple[np.ndarray, Size]:
    """The upright image and its full size. A large image is shrunk, but not below `at_least(full)`."""
    return decode(source, at_least)


def as_image(x: Encoded | Image.Image) -> np.ndarray:
    """uint8 RGB, CHW and upright, from a file or a PIL image."""
    if not isinstance(x, Image.Image):
        return read_image(x)
    with _blaming(getattr(x, "filename", "") or "the PIL image"):
        _check_pixels(x)
        # Until Pillow has decoded an image, its file still has the bits that Pillow would drop.
        file = getattr(x, "fp", None) if getattr(x, "tile", None) and x.tell() == 0 else None
        return _pixels(_open_file(file) if file and x.format == "TIFF" else x, file)


def read_sizes(source: Encoded) -> tuple[Size, Size]:
    """The upright size and the stored size, from the header alone."""
    with _open(source) as (image, _):
        return _sizes(image)


def looks_the_same_everywhere(source: Encoded) -> str | None:
    """The usual suffix of a plain, upright JPEG or PNG, which any tool shows as we read it. Otherwise None."""
    with _open(source) as (image, _):
        plain = image.mode in ("RGB", "L") and not image.has_transparency_data and _orientation(image) == 1
        deep = image.format == "PNG" and ";16" in str(vars(image)["tile"][0].args)  # Pillow calls 16-bit colour RGB too
        return {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png"}.get(image.format or "") if plain and not deep else None


def decode(
    source: Encoded, at_least: Callable[[Size], Size] | None = None, as_stored: bool = False
) -> tuple[np.ndarray, Size]:
    """The pixels and their size before any shrinking, upright or as stored."""
    with _open(source) as (image, file):
        upright, stored = _sizes(image)
        full = stored if as_stored else upright
        factor = 1
        if at_least is not None:
            height, width = (max(1, math.ceil(side)) for side in at_least(full))
            needed = (width, height) if full == (image.height, image.width) else (height, width)
            if image.format in ("JPEG", "MPO"):  # a HEIC file would offer its thumbnail
                image.draft(None, needed)
            factor = max(1, min(image.width // needed[0], image.height // needed[1]))
        with _HUGE_TURNS if factor > 1 and image.width * image.height > _HUGE_PIXELS else nullcontext():
            return _pixels(image, file, as_stored, factor), full


@contextmanager
def _open(source: Encoded) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    """The image, with only its header read, and its file. A caller's file object is left open."""
    _set_up_pillow()
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", "the image's bytes")
    with _blaming(name), ExitStack() as stack:
        file: IO[bytes]
        if isinstance(source, str | os.PathLike):
            file = stack.enter_context(open(source, "rb"))
        elif isinstance(source, bytes | bytearray | memoryview):
            file = io.BytesIO(source)
        else:
            file = source if source.seekable() else io.BytesIO(source.read())
        image = _open_file(file)
        _check_pixels(image)
        yield image, file


def _open_file(file: IO[bytes]) -> Image.Image:
    file.seek(0)
    start = file.read(12)
    if start.startswith(TIFF_SIGNATURES):
        with suppress(SyntaxError):
            return DeepTiff(file)
    try:
        return Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        if start[4:8] != b"ftyp" or start[8:] not in _HEIF_BRANDS:
            raise
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise ImportError("HEIC needs the heic extra: pip install pillow-heif") from None
    file.seek(0)
    return HeifImageFile(file)


@functools.cache
def _set_up_pillow() -> None:
    # Pillow warns below our own limit. `catch_warnings` would not be safe in threads.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    # glibc keeps freed blocks of up to 32 MiB for each thread, so every thread would hold on to a huge image.
    core: Any = Image.core
    core.set_block_size(max(core.get_block_size(), 64 << 20))


@contextmanager
def _blaming(file: object) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise TooManyPixels(f"{file}: over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise ImageError(f"{file}: unreadable image (damaged, or not one of {', '.join(_FORMATS)}, HEIC)") from None
    except MemoryError:
        raise ImageError(f"{file}: ran out of memory while decoding it") from None
    except Exception as error:  # decoders raise many types for damaged files
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise ImageError(f"{file}: unreadable image ({cause})") from error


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


def _pixels(image: Image.Image, file: IO[bytes] | None, as_stored: bool = False, factor: int = 1) -> np.ndarray:
    orientation = _orientation(image)
    if image.format == "TIFF":  # the one format that Pillow turns upright by itself
        orientation = _INVERSE.get(orientation, orientation) if as_stored else 1
    elif as_stored:
        orientation = 1
    image = in_8_bits(image, file)
    image.load()
    image = _to_rgb(image) if factor == 1 else _shrunk_rgb(image, factor)
    if orientation in _TO_UPRIGHT:
        image = image.transpose(_TO_UPRIGHT[orientation])
    return np.array(image).transpose(2, 0, 1)


def _shrunk_rgb(image: Image.Image, factor: int) -> Image.Image:
    """Band by band, since converting the whole would copy it up to three times."""
    shrunk = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for row in range(0, shrunk.height, _BAND_ROWS):
        band = image.crop((0, row * factor, image.width, min((row + _BAND_ROWS) * factor, image.height)))
        shrunk.paste(_to_rgb(band).reduce(factor), (0, row))
    return shrunk


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
