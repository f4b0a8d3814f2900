import pytest
import tiny
import torch
from torch.testing import assert_close

import model


def test_resizing_and_both_normalisations():
    assert model.Preprocessor().resized_sizes(torch.tensor([[375, 500], [500, 200]])).tolist() == [
        [600, 800],
        [1000, 400],
    ]
    red = torch.tensor([255, 0, 0], dtype=torch.uint8)[:, None, None].expand(3, 6, 8)
    assert_close(model.Preprocessor()([red])[0, :, 9, 9], torch.tensor([0.515 / 0.229, -0.456 / 0.224, -0.406 / 0.225]))
    caffe = model.Preprocessor(convention="caffe")([red])[0, :, 9, 9]
    assert_close(caffe, torch.tensor([-122.7717, -115.9465, 255 - 102.9801]))


def test_only_shrinking_is_antialiased():
    stripes = (torch.arange(300) % 3 == 0).byte().mul(255).expand(3, 300, 300)
    assert model.Preprocessor(100)([stripes])[0, 0, :, 1:-1].mean() == pytest.approx((85 - 123.675) / 58.395, abs=1e-3)


def test_a_large_image_shrinks_as_bytes_to_within_a_grey_level(monkeypatch):
    image = torch.from_numpy(tiny.picture(size=(500, 700)))
    exact = model.Preprocessor(100)([image])
    monkeypatch.setattr(model.ops.pieces, "CPU_LARGE", 0)
    assert 0 < (model.Preprocessor(100)([image]) - exact).abs().max() < 1.1 / 57


def test_a_larger_min_size_alone_raises_the_cap(narrow):
    assert model.FasterRCNNVGG16(pretrained=False, min_size=1080).preprocessor.resized_size((1200, 1600)) == (
        1080,
        1440,
    )
    for given, expected in (((1200, None), 2000), ((300, None), 1000), ((1200, 1300), 1300)):
        preprocessor = model.Preprocessor()
        preprocessor.set_sizes(*given)
        assert (preprocessor.min_size, preprocessor.max_size) == (given[0], expected)
    with pytest.raises(ValueError, match="must be positive"):
        model.Preprocessor().set_sizes(0)


@pytest.mark.parametrize(("side", "resized_on"), [(320, "meta"), (3200, "cpu")])
def test_a_shrink_that_cuda_would_refuse_happens_on_the_cpu(monkeypatch, side, resized_on):
    devices, interpolate = [], torch.nn.functional.interpolate

    def noting(x, *arguments, **options):
        devices.append(x.device.type)
        return interpolate(x, *arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "interpolate", noting)
    batch = model.Preprocessor(16)([torch.zeros(3, side, side, dtype=torch.uint8)], device=torch.device("meta"))
    assert batch.is_meta and devices == [resized_on]
