import numpy as np
import pytest
from dataset_files import voc_xml, write, write_image
from PIL import Image, ImageOps

from data import ImageError, as_image, list_images, open_dataset, read_image, read_shrunk

RED = (200, 30, 30)


@pytest.mark.parametrize(
    ("image", "options", "expected"),
    [
        (Image.new("L", (12, 12), 90), {"format": "JPEG"}, (90, 90, 90)),
        (Image.new("1", (12, 12), 1), {"format": "PNG"}, (255, 255, 255)),
        (Image.new("P", (12, 12), RED), {"format": "PNG"}, RED),
        (Image.new("P", (12, 12), RED), {"format": "PNG", "transparency": 0}, (255, 255, 255)),
        (Image.new("RGBA", (12, 12), (*RED, 255)), {"format": "PNG"}, RED),
        (Image.new("RGBA", (12, 12), (0, 0, 0, 0)), {"format": "PNG"}, (255, 255, 255)),
        (Image.new("LA", (12, 12), (0, 128)), {"format": "PNG"}, (127, 127, 127)),
        (Image.new("RGB", (12, 12), RED).convert("CMYK"), {"format": "JPEG"}, RED),
        (
            Image.new("RGB", (12, 12), RED),
            {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]},
            RED,
        ),
    ],
)
def test_every_mode_becomes_rgb_whatever_its_suffix(tmp_path, image, options, expected):
    image.save(tmp_path / "a.jpg", **options)
    pixels = read_image(tmp_path / "a.jpg")
    assert (pixels.shape, pixels.dtype) == ((3, 12, 12), np.uint8)
    assert pixels.flags.writeable and pixels.transpose(1, 2, 0).flags.c_contiguous
    np.testing.assert_allclose(pixels[:, 6, 6], expected, atol=2)


@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [("a.png", "<u2", 65535), ("a.png", "<u2", 4095), ("a.tif", ">u2", 65535), ("a.tif", "<f4", 1)],
)
def test_deep_images_are_scaled(tmp_path, name, dtype, white):
    ramp = np.arange(200).reshape(10, 20)
    Image.fromarray((ramp / 255 * white).astype(dtype)).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name)[1], ramp)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_orientations_agree_with_pillow(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as first, Image.open(tmp_path / name) as second:
        upright = ImageOps.exif_transpose(first)
        for given in tmp_path / name, second, second, upright:
            np.testing.assert_array_equal(as_image(given).transpose(1, 2, 0), upright)


def test_shrinking_stops_at_the_size_needed(tmp_path):
    path = write_image(tmp_path / "a.jpg", (1600, 400), orientation=6)
    image, full = read_shrunk(path, lambda size: (size[0] // 5, size[1] // 5))
    assert (image.shape, full) == ((3, 400, 100), (1600, 400))
    assert read_shrunk(path, lambda size: (9000, 9000))[0].shape == (3, 1600, 400)
    write(tmp_path / "a.xml", voc_xml(size=(1600, 400)))
    assert open_dataset(tmp_path, "all").read(0, at_least=(101, 300)).shape == (3, 200, 800)


@pytest.mark.parametrize("size", [(12, 12), (2000, 40), (8000, 6000)])
def test_extreme_sizes(tmp_path, size):
    Image.new("L", size).save(tmp_path / "a.jpg")
    assert read_shrunk(tmp_path / "a.jpg", lambda _: (600, 800))[1] == size[::-1]


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_unreadable_files_are_named(tmp_path, name):
    with pytest.raises(ImageError, match=f"{name}.*No such file"):
        read_image(tmp_path / name)
    whole = write_image(tmp_path / name).read_bytes()
    for content in b"", b"<html>", whole[:-40]:
        with pytest.raises(ImageError, match=name):
            read_image(write(tmp_path / name, content))


def test_list_images(tmp_path):
    for name in "b.PNG", "a/z.jpg", "a/._z.jpg", ".cache/c.jpg", "__MACOSX/d.jpg", "e.txt", "jpg":
        write(tmp_path / name, b"")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a/z.jpg", tmp_path / "b.PNG"]
