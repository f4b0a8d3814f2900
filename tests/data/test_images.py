import io
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest
from dataset_files import voc_xml, write, write_image
from PIL import Image, ImageFile, ImageOps

from data import ImageError, as_image, images, list_images, open_dataset, prefetch, read_image, read_shrunk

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


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "I;16"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_format_is_shrunk_to_the_size_needed(tmp_path, name, mode):
    picture, exif = Image.new("L", (1200, 800)), Image.Exif()
    picture.paste(255, (400, 200, 800, 600))
    exif[0x0112] = 6
    picture.convert(mode).save(tmp_path / name, exif=exif)
    image, full = read_shrunk(tmp_path / name, lambda _: (280, 100))
    assert (image.shape, full) == ((3, 300, 200), (1200, 800))
    np.testing.assert_array_equal(image, read_image(tmp_path / name)[:, ::4, ::4])
    assert images.decode(tmp_path / name, lambda _: (100, 280), as_stored=True)[0].shape == (3, 200, 300)


def test_only_two_huge_images_are_whole_at_a_time(tmp_path, monkeypatch):
    path, shrunk_rgb, whole, counts = write_image(tmp_path / "a.png"), images._shrunk_rgb, [], []
    crowded = threading.Event()

    def counting(image, factor):
        whole.append(None)
        counts.append(len(whole))
        crowded.wait(0.05)
        whole.pop()
        return shrunk_rgb(image, factor)

    monkeypatch.setattr(images, "_HUGE_PIXELS", 100)
    monkeypatch.setattr(images, "_shrunk_rgb", counting)
    monkeypatch.setattr("os.cpu_count", lambda: 6)
    list(prefetch(lambda _: read_shrunk(path, lambda _: (4, 4)), range(6), workers=6))
    assert len(counts) == 6 and max(counts) <= 2


def test_bytes_and_file_objects_are_read_as_paths_are(tmp_path):
    class Download(io.BytesIO):
        def seekable(self):
            return False

    path = write_image(tmp_path / "a.jpg", orientation=6)
    content, expected = path.read_bytes(), read_image(path)
    with open(path, "rb") as file:
        for source in content, bytearray(content), memoryview(content), Download(content), file, file:
            np.testing.assert_array_equal(read_image(source), expected)
    assert read_shrunk(io.BytesIO(content), lambda _: (1, 1))[1] == expected.shape[1:]
    with pytest.raises(ImageError, match="the image's bytes: unreadable"):
        read_image(b"<html>")


@pytest.mark.parametrize("name", ["a.jp2", "a.j2k", "a.HEIC"])
def test_jpeg_2000_and_heic_are_found_and_read(tmp_path, name):
    picture = Image.new("RGB", (96, 64), RED)
    if name.endswith("HEIC"):
        exif = picture.getexif()
        exif[0x0112] = 6  # as a phone held upright stores it
        heif = pytest.importorskip("pillow_heif").from_bytes("RGB", picture.size, picture.tobytes())
        heif.save(tmp_path / name, exif=exif.tobytes())
    else:
        picture.save(tmp_path / name)
    (path,) = list_images(tmp_path)
    pixels = read_image(path)
    assert pixels.shape[1:] == images.read_sizes(path)[0] == ((96, 64) if name.endswith("HEIC") else (64, 96))
    np.testing.assert_allclose(pixels[:, 30, 30], RED, atol=4)


def test_heic_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match="pip install pillow-heif"):
        read_image(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


def test_running_out_of_memory_says_so(tmp_path, monkeypatch):
    def exhausted(_):
        raise MemoryError

    path = write_image(tmp_path / "a.jpg")
    monkeypatch.setattr(ImageFile.ImageFile, "load", exhausted)
    with pytest.raises(ImageError, match=r"a\.jpg: ran out of memory"):
        read_image(path)


def test_list_images(tmp_path):
    for name in "b.PNG", "a/z.jpg", "a/._z.jpg", ".cache/c.jpg", "__MACOSX/d.jpg", "e.txt", "jpg":
        write(tmp_path / name, b"")
    with suppress(OSError):  # Windows lets few users make links
        (tmp_path / "a/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a/z.jpg", tmp_path / "b.PNG"]
