import pytest
import tiny
import torch
from torch.testing import assert_close

from model.ops import pieces


@pytest.mark.parametrize(("height", "band"), [(96, 20_000), (97, 9000), (83, 1), (64, "groups")])
@torch.no_grad()
def test_pieces_give_the_whole_batchs_features(narrow, monkeypatch, height, band):
    net, x = tiny.network(), torch.randn(3, 3, height, 70)
    sizes = torch.tensor([[height, 70], [37, 51], [50, 20]])
    plain = torch.nn.Sequential(*net.extractor)(x), net.extractor(x, sizes)
    monkeypatch.setattr(pieces, "CPU_LARGE", 0)
    if band == "groups":  # a GPU's way
        monkeypatch.setattr(pieces, "in_bands", lambda *arguments, margin: pieces.in_groups(*arguments[:3], 2))
    else:
        monkeypatch.setattr(pieces, "CPU_BAND", band)
    with net.running():
        assert_close((net.extractor(x), net.extractor(x, sizes)), plain)
