"""Files of more than 8 bits a sample. Pillow keeps only the high byte of their colours, or cannot open them."""

from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from .contrast import to_8_bits
from .errors import MAX_PIXELS

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MIN_IS_WHITE, MIN_IS_BLACK, RGB = 0, 1, 2  # TIFF's photometric interpretations
ALPHA_SAMPLES = (1, 2)  # TIFF's kinds of extra sample
JPEG_2000_START = b"\xff\x4f\xff\x51"  # of the code stream; the first component's depth lies 42 bytes on


class DeepTiff(ImageFile.ImageFile):
    """The header of a deep TIFF, with its size as stored. Like Pillow's own, it raises SyntaxError for other files."""

    format = "deep TIFF"

    def _open(self) -> None:
        import tifffile

        assert self.fp is not None
        self.page = page = tifffile.TiffFile(self.fp, name="image", offset=0).pages.first
        if np.max(page.bitspersample) <= 8 or page.photometric not in (MIN_IS_WHITE, MIN_IS_BLACK, RGB):
            raise SyntaxError("not a deep TIFF")
        if page.size > 4 * MAX_PIXELS:  # a TIFF may have any number of bands
            raise Image.DecompressionBombError
        self._mode, self._size = "RGB", (page.imagewidth, page.imagelength)
        self.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))

    def picture(self) -> Image.Image:
        planes = self.page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planar bands, H, W, interleaved bands)
        samples = planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)
        has_alpha = bool(self.page.extrasamples) and self.page.extrasamples[-1] in ALPHA_SAMPLES
        return as_picture(samples, has_alpha, self.page.photometric == MIN_IS_WHITE)


def in_8_bits(image: Image.Image, file: IO[bytes] | None) -> Image.Image:
    """The image itself, unless it is deep. `file` is what it was opened from, where that can still be read."""
    if isinstance(image, DeepTiff):
        return image.picture()
    if image.mode.startswith(("I", "F")):
        inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == MIN_IS_WHITE
        return as_picture(np.asarray(image)[..., None], False, inverted)
    samples = deep_colours(image, file) if file else None
    return image if samples is None else as_picture(samples, samples.shape[2] in (2, 4))


def deep_colours(image: Any, file: IO[bytes]) -> np.ndarray | None:
    """The (H, W, C) samples of a PNG, JPEG 2000 or PPM file, if Pillow would cut them to 8 bits."""
    if image.format == "PNG" and image.tile[0].args.endswith(";16B"):
        from imagecodecs import png_decode

        file.seek(0)
        return png_decode(file.read())
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA", "LA"):
        from imagecodecs import jpeg2k_decode

        file.seek(0)
        content = file.read()
        bits = (content[content.index(JPEG_2000_START) + 42] & 0x7F) + 1
        return jpeg2k_decode(content, planar=False) if bits > 8 else None
    if image.format == "PPM" and image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] > 255:
        file.seek(image.tile[0].offset)
        return np.frombuffer(file.read(), ">u2", 3 * image.width * image.height).reshape(image.height, image.width, 3)
    return None


def as_picture(samples: np.ndarray, has_alpha: bool, inverted: bool = False) -> Image.Image:
    """(H, W, C) samples as a picture: the first three bands are its colours, or else the first one its grey."""
    colours = to_8_bits(samples[..., : 3 if samples.shape[2] - has_alpha >= 3 else 1])
    if inverted:
        colours = 255 - colours
    picture = Image.fromarray(colours if colours.shape[2] == 3 else colours[..., 0])
    if has_alpha and (opaque := samples[..., -1].max()) > 0:
        picture.putalpha(Image.fromarray((samples[..., -1] * np.float32(255 / opaque)).round().astype(np.uint8)))
    return picture
