"""The parts can each be right, and the whole still not learn."""

import json

from data import make_shapes
from model import vgg16


def test_a_small_detector_learns_to_find_shapes_that_it_has_not_seen(cli, port, monkeypatch):
    monkeypatch.setattr(vgg16, "BLOCKS", ((16,), (16,), (32,), (32,), (64,)))
    monkeypatch.setattr(vgg16, "FC_WIDTH", 64)
    make_shapes("shapes", n_train=100, n_test=30)
    options = ["--pretrained=false", "--min-size=128", "--anchor-scales=3,4,5", "--ratios=1", "--device=cpu"]
    schedule = ["--epoch=14", "--use-adam", "--lr=0.001", "--schedule=cosine", "--warmup=0.5", "--precision=fp32"]
    cli("train", "--data=shapes", f"--port={port}", *options, *schedule)
    assert json.loads(cli("eval", "--json").out)["map"] > 0.8
