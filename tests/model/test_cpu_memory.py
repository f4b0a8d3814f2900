import pytest
import tiny
import torch
from torch.testing import assert_close

from model import cpu_memory, ops


@pytest.mark.parametrize(("height", "band"), [(96, 20_000), (97, 9000), (83, 1)])
@torch.no_grad()
def test_bands_give_the_whole_images_features(narrow, monkeypatch, height, band):
    extractor, x = tiny.network().extractor, torch.randn(2, 3, height, 70)
    sizes = torch.tensor([[height, 70], [37, 51]])
    whole = extractor(x), extractor(x, sizes)
    assert_close(whole[0], torch.nn.Sequential(*extractor)(x))
    monkeypatch.setattr(cpu_memory, "LARGE", 0)
    monkeypatch.setattr(cpu_memory, "BAND", band)
    assert_close((extractor(x), extractor(x, sizes)), whole)


def test_linear_has_torchs_gradients():
    layer, x, upstream = ops.Linear(7, 5), torch.randn(3, 7, requires_grad=True), torch.randn(3, 5)
    ours, theirs = layer(x), torch.nn.Linear.forward(layer, x)
    assert_close(*(torch.autograd.grad(y, [x, *layer.parameters()], upstream) for y in (ours, theirs)))


def test_a_gradients_memory_is_reused_only_once_it_is_let_go():
    layer = ops.Linear(7, 5)

    def gradient(value):
        return torch.autograd.grad(layer(torch.full((1, 7), value)).sum(), layer.weight)[0]

    row, second = gradient(1.0)[0], gradient(2.0)
    address = second.data_ptr()
    del second
    assert gradient(3.0).data_ptr() == address
    assert (row == 1).all()
