"""`demo`: make a small data set, train on it, score it, and draw what was found."""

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
    env = given.setdefault("env", unused_name(config.runs_dir, "demo"))
    shapes = Path(config.runs_dir, unused_name(config.runs_dir, f"{env}-data")).absolute()
    config = utils.Config.of(**SETTINGS | given, data=(str(shapes),))

    utils.RunFolder.named(config).require_new()
    data.make_shapes(shapes)
    train.run(config)
    images = tuple(map(str, data.open_dataset(shapes, "test").paths))
    predict.run(replace(config, inputs=images, out=str(utils.RunFolder.named(config).path / "predictions")))


def unused_name(folder: str, usual: str) -> str:
    return next(name for name in utils.numbered(usual) if not Path(folder, name).exists())
