"""`demo`: make a small data set, train on it, score it, and draw what was found."""

import itertools
from dataclasses import replace
from pathlib import Path

from . import data, predict, train, utils

SETTINGS = {
    "epoch": 4,
    "min_size": 128,
    "anchor_scales": (3.0, 4.0, 5.0),
    "lr": 0.002,
    "warmup": 0.3,
    "clip_norm": 10.0,
}


def run(config: utils.Config) -> None:
    given = {name: getattr(config, name) for name in config.given}
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    given.setdefault("env", next(name for name in names if not Path(config.runs_dir, name).exists()))
    shapes = Path(config.runs_dir, "demo-data").absolute()
    config = utils.Config.of(**SETTINGS | given, data=(str(shapes),))

    data.make_shapes(shapes)
    train.run(config)
    images = tuple(map(str, data.open_dataset(shapes, "test").paths))
    predict.run(replace(config, inputs=images, out=str(utils.RunFolder.named(config).path / "predictions")))
