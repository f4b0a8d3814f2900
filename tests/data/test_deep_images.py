import io

import imagecodecs
import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image

from data import ImageError, as_image, read_image

COLOUR = skimage.data.astronaut()[::8, ::6]
GREY = COLOUR[..., 1]


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def ppm(samples):
    return b"P6 %d %d 65535\n" % samples.shape[1::-1] + samples.astype(">u2").tobytes()


def scaled(scene, white, dtype=np.uint16, black=0):
    values = black + scene / 255 * (white - black)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def assert_shows(content, scene, atol=0):
    expected = np.broadcast_to(np.atleast_3d(scene), (*scene.shape[:2], 3))
    np.testing.assert_allclose(read_image(content).transpose(1, 2, 0), expected, atol=atol)


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
@pytest.mark.parametrize("scene", [COLOUR, GREY, GREY // 2 + 60], ids=["colour", "grey", "hazy"])
@pytest.mark.parametrize("encode", [tiff, imagecodecs.png_encode, lambda x: imagecodecs.jpeg2k_encode(x, 0)])
def test_any_depth_in_16_bits_gives_the_scene(encode, scene, white):
    assert_shows(bytes(encode(scaled(scene, white))), scene)


@pytest.mark.parametrize(
    "encode",
    [
        ppm,
        lambda x: tiff(x, compression="lzw", byteorder=">"),
        lambda x: tiff(x.transpose(2, 0, 1), planarconfig="separate", photometric="rgb"),
        lambda x: tiff(np.rot90(x), extratags=[(274, "H", 1, 6)]),
        lambda x: tiff(np.dstack([x, x[..., 0] * 0]), photometric="rgb", extrasamples=["unspecified"]),
        lambda x: tiff(x / 4095, photometric="rgb"),
        lambda x: imagecodecs.png_encode(np.dstack([x, x[..., 0] * 0 + 65535])),
    ],
)
def test_colour_however_it_is_stored(encode):
    assert_shows(bytes(encode(scaled(COLOUR, 4095))), COLOUR)


@pytest.mark.parametrize(
    ("black", "white", "dtype"),
    [
        (29_000, 30_197, "u2"),
        (0, 2047, "u2"),
        (-1000, 3000, "i2"),
        (0, 10**6, "u4"),
        (0, 1.02, "f4"),
        (-1, 1, "f2"),
        (0, 0.003, "f4"),
        (19.5, 36.6, "f8"),
    ],
)
@pytest.mark.parametrize("strays", [False, True])
def test_other_ranges_and_hot_pixels(black, white, dtype, strays):
    samples, scene = scaled(GREY, white, dtype, black), GREY.copy()
    if strays:
        limits = np.finfo(dtype) if "f" in dtype else np.iinfo(dtype)
        samples[5, 5] = samples[20, 31] = limits.max
        samples[9, 9] = np.nan if "f" in dtype else limits.min
        scene[5, 5], scene[20, 31], scene[9, 9] = 255, 255, 0
    assert_shows(tiff(samples), scene, atol=10)


def test_a_small_bright_object_is_no_hot_pixel():
    scene = np.random.default_rng(0).integers(0, 12, (200, 200))
    scene[51:54, 51:54] = 200
    assert_shows(tiff(scaled(scene, 4095)), scene)


@pytest.mark.parametrize(("white", "dtype"), [(255, "u1"), (4095, "<u2"), (65535, ">u2"), (1, "f4")])
def test_min_is_white(white, dtype):
    assert_shows(tiff(scaled(255 - GREY, white, dtype), photometric="miniswhite"), GREY)


@pytest.mark.parametrize(("value", "expected"), [(0.0, 0), (0.4, 102), (np.nan, 0), (-5.0, 0)])
def test_a_flat_image(value, expected):
    assert_shows(tiff(np.full((1, 5), value)), np.full((1, 5), expected))


def test_transparency_shows_white():
    samples, scene = np.dstack([scaled(COLOUR, 4095), np.full(GREY.shape, 65535, "u2")]), COLOUR.copy()
    samples[:9, :, 3], scene[:9] = 0, 255
    assert_shows(tiff(samples), scene)


@pytest.mark.parametrize("encode", [tiff, imagecodecs.png_encode])
def test_pil_images_of_deep_files(encode):
    colour, grey = (Image.open(io.BytesIO(encode(scaled(scene, 4095)))) for scene in (COLOUR, GREY))
    np.testing.assert_array_equal(as_image(colour).transpose(1, 2, 0), COLOUR)
    np.testing.assert_array_equal(as_image(grey.copy())[0], GREY)


@pytest.mark.parametrize("encode", [tiff, ppm, imagecodecs.png_encode, imagecodecs.jpeg2k_encode])
def test_a_cut_file_is_refused(encode):
    content = bytes(encode(scaled(COLOUR, 4095)))
    for length in 9, 60, len(content) // 2:
        with pytest.raises(ImageError):
            read_image(content[:length])
