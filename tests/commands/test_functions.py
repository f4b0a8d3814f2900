"""The commands from Python, and watching a run."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import train as commands
import utils
from detector import Detector


@pytest.fixture
def options(cli, shapes, port):
    return {"data": shapes, "pretrained": False, "min_size": 96, "anchor_scales": [2, 3, 4], "epoch": 1, "port": port}


@pytest.fixture
def with_val(shapes, tmp_path):
    lists = Path(shutil.copytree(shapes, tmp_path / "with, val")) / "ImageSets/Main"
    names = (lists / "trainval.txt").read_text().split()
    (lists / "trainval.txt").unlink()
    (lists / "train.txt").write_text("\n".join(names[:5]))
    (lists / "val.txt").write_text("\n".join(names[5:]))
    return tmp_path / "with, val"


def test_each_function_returns_what_its_command_writes(options, cli, train, shapes):
    detector = commands.train(env=2024, **options)
    train("--env=typed")
    assert_close(detector.net.state_dict(), Detector.load("runs/typed/last.pt").net.state_dict(), atol=0, rtol=0)
    scores = commands.eval(env="2024", split=None)
    assert scores == json.loads(Path("runs/2024/eval/scores.json").read_text())
    assert scores["per_class"]["disc"].keys() == {"precision", "recall", "f1"}
    assert commands.check(data=[shapes])["images"] == 13
    files = sorted(shapes.glob("JPEGImages/*"))[:2]
    found = commands.predict(files, score_thresh=0.1)
    assert [one.to_records() for one in found] == [one.to_records() for one in detector(files, 0.1)]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"epochs": 3}, "did you mean --epoch"),
        ({"lr": -1}, "--lr needs"),
        ({"env": ["a"]}, "one value"),
        ({"split": "a"}, "of eval"),
        ({"patience": 2}, "validation split"),
    ],
)
def test_a_bad_keyword_raises_and_runs_nothing(options, wrong, message):
    with pytest.raises(ValueError, match=message):
        commands.train(**options | wrong)
    assert not os.path.exists("runs")


def test_loggers_get_every_record_with_the_validation_losses_and_change_nothing(options, with_val):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options, records = options | {"data": with_val, "epoch": 2}, []
    watched = commands.train(env="a", tensorboard=True, loggers=[records.append], **options)
    assert records == utils.RunFolder(Path("runs/a")).read_history()
    validations = [record for record in records if record.get("split") == "val"]
    assert len(validations) == 2 and all(0.1 < record["val_total_loss"] < 10 for record in validations)
    board = events.EventAccumulator("runs/a/tensorboard").Reload()
    logged = [event.value for event in board.Scalars("Total loss/val_total_loss")]
    assert logged == pytest.approx([record["val_total_loss"] for record in validations])
    assert "Predictions" in board.Tags()["images"]
    (with_val / "ImageSets/Main/val.txt").unlink()
    assert_close(commands.train(env="b", **options).net.state_dict(), watched.net.state_dict(), atol=0, rtol=0)


def test_without_tensorboard_the_error_says_how_to_get_it(options, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with pytest.raises(ValueError, match="pip install tensorboard"):
        commands.train(tensorboard=True, **options)
    assert not os.path.exists("runs")


def test_patience_ends_a_run_with_its_best_weights_and_it_stays_ended(options, with_val):
    commands.train(env="a", patience=2, **options | {"data": with_val, "epoch": 30, "lr": 1e-9})
    first = torch.load("runs/a/last.pt")
    assert first["run"]["step"] == 15 and "optimizer" not in first
    assert_close(first["model"], torch.load("runs/a/best.pt")["model"], atol=0, rtol=0)
    commands.train(env="a", resume=True)
    assert torch.load("runs/a/last.pt")["run"]["history"] == first["run"]["history"]


def test_the_report_has_the_settings_without_folders(options, shapes):
    commands.train(**options)
    page = Path("runs/faster-rcnn/report.html").read_text()
    assert "--anchor-scales=2,3,4" in page and "AP by object size" in page
    assert str(shapes.parent) not in page and "by step" not in page  # one step makes no curve
