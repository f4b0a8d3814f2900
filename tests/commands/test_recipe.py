"""What training chooses by itself: the auto recipe, anchors, tiles and the threshold."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

import data
import train as commands
import utils
from commands.shared.recipe import chosen_for
from detector import Detector


def config_of(env):
    return json.loads(Path("runs", env, "config.json").read_text())


class Squares:
    """Images of one size, each with a few objects of one side."""

    def __init__(self, count, size, side, objects=3):
        self.sizes, self.object_counts = np.array([size] * count), np.full(count, objects)
        flags = np.zeros(objects, bool)
        bbox = np.array([[0, 0, side, side]] * objects, np.float32)
        self.found = SimpleNamespace(bbox=bbox, label=flags.astype(int), difficult=flags, crowd=flags)

    def __len__(self):
        return len(self.sizes)

    def annotation(self, _):
        return self.found


def chosen(dataset, device="cpu", **given):
    return chosen_for(dataset, utils.Config.of(recipe="auto", **given), torch.device(device))[0]


def test_the_size_follows_the_objects_and_tiles_take_over_where_no_size_will_do():
    large, small, tiny_ones = (chosen(Squares(200, (3000, 4000), side)) for side in (1500, 240, 50))
    assert large.min_size < small.min_size and large.tile is small.tile is None
    assert tiny_ones.tile == 512
    assert not chosen(Squares(200, (3000, 4000), 50), tile=0).tile
    assert chosen(Squares(200, (480, 640), 8)).tile is None


def test_few_images_get_as_many_updates_in_few_epochs_and_a_gpu_gets_batches():
    few, more = (chosen(Squares(count, (480, 640), 100)) for count in (10, 200))
    assert few.epoch < 10 and 10 * few.repeats * few.epoch == pytest.approx(200 * more.repeats * more.epoch, rel=0.2)
    assert chosen(Squares(10, (480, 640), 100), epoch=3).repeats == 1
    assert chosen(Squares(200, (480, 640), 100), "cuda").batch_size > 1
    assert chosen(Squares(200, (480, 640), 100, objects=150)).proposals > 600


@pytest.mark.parametrize("backbone", ["resnet18-fpn", "timm/mobilenetv4_conv_small_035"])
def test_auto_records_its_choices_and_resumes_bit_for_bit(cli, shapes, port, backbone):
    pytest.importorskip("timm")
    options = {"data": shapes, "recipe": "auto", "pretrained": False, "min_size": 64, "epoch": 1, "device": "cpu"}
    options |= {"port": port, "plot_every": 3} | ({"backbone": backbone} if "/" in backbone else {})
    whole = commands.train(env="whole", **options)
    expected = {"backbone": backbone, "min_size": 64, "proposals": 100, "use_adam": True, "decoupled_decay": True}
    assert config_of("whole").items() >= expected.items()

    with pytest.raises(ZeroDivisionError):
        commands.train(env="broken", loggers=[lambda record: 1 / 0], **options)
    assert torch.load("runs/broken/last.pt")["run"]["step"] == 3
    resumed = commands.train(env="broken", resume=True)
    assert_close(resumed.net.state_dict(), whole.net.state_dict(), atol=0, rtol=0)
    assert commands.eval(env="whole", precision="int8" if tiny.HAS_INT8 else "bf16")["images"] == 5


def test_poor_anchors_are_fitted_unless_the_user_named_them(cli, train, shapes):
    options = [option for option in tiny.OPTIONS if "anchor" not in option]
    assert "fitted the anchors" in cli("train", *options, f"--data={shapes}", "--epoch=1", "--env=a").err
    fit = json.loads(cli("check", f"--data={shapes}", "--json", "--min-size=96").out)["anchors"]
    assert fit["coverage_before_fitting"] < 0.1 and fit["coverage"] > 0.9
    assert (
        fit["scales"]
        == config_of("a")["anchor_scales"]
        == Detector.load("runs/a/last.pt").net.settings["anchor_scales"]
    )

    advice = train("--env=b", "--anchor-scales=16").err.split("of the boxes; ")[1].split(" would cover")[0]
    assert config_of("b")["anchor_scales"] == [16]
    assert "the anchors cover 100%" in cli("check", f"--data={shapes}", "--min-size=96", *advice.split()).out


def test_where_no_anchors_serve_the_first_line_says_what_will(train):
    first = train("--min-size=24").err.splitlines()[0]
    assert first.startswith("no anchors serve vgg16") and "--recipe=auto" in first


def test_a_run_remembers_its_tiles(cli, train, shapes):
    train("--env=a", "--tile=96")
    assert (config_of("a")["tile"], config_of("a")["repeats"]) == (96, 3)
    assert Detector.load("runs/a/last.pt").net.tile == 96
    photo = data.open_dataset(shapes, "test").paths[0]
    (tiled,), (whole,) = (commands.predict(photo, score_thresh=0, **options) for options in ({}, {"tile": 0}))
    assert len(tiled) > len(whole) > 0


def test_the_best_threshold_is_stored_and_used(cli, train):
    train("--env=a", "--epoch=6", "--lr=0.003")
    detector, scores = Detector.load("runs/a/last.pt"), commands.eval()
    assert 0.05 <= detector.score_thresh == scores["threshold"] < 0.7
    assert all(scores["f1"] >= commands.eval(score_thresh=other)["f1"] for other in (0.05, 0.3, 0.7))
    assert Detector(tiny.network()).score_thresh == 0.7
    assert (detector.net.predict([tiny.picture()], visualize=True)[2][0] > 0.7).all()
