import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
from tiny import STAMPS, write_clip

import data
from detector import Detector
from trainer import FasterRCNNTrainer

av = pytest.importorskip("av")


@pytest.fixture
def detector(cli):
    FasterRCNNTrainer(tiny.network(class_names="abc")).save("runs/a/last.pt")
    return Detector.load("runs/a/last.pt", 0.3)


def test_predict_keeps_the_timing_and_gives_each_detection_its_frame(cli, detector):
    write_clip("clip.mp4", size=(63, 95))
    assert "in 6 frames" in cli("predict", "clip.mp4", "--score-thresh=0.3").err
    with av.open("predictions/clip.boxes.mp4") as drawn:
        assert [round(frame.time * 1000) for frame in drawn.decode(video=0)] == STAMPS
    table = json.loads(Path("predictions/detections.json").read_text())
    assert [(entry["frame"], round(entry["time"] * 1000)) for entry in table] == list(enumerate(STAMPS))
    expected = [detector(frame.pixels).to_records() for frame in data.read_frames("clip.mp4")]
    assert (
        [entry["detections"] for entry in table] == [found.to_records() for found in detector("clip.mp4")] == expected
    )
    rows = list(csv.DictReader(Path("predictions/detections.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == sum(map(len, expected)) > 0 and (rows[-1]["frame"], rows[-1]["time"]) == ("5", "0.5")


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_frames_are_upright_as_in_a_player(cli, detector, turns):
    write_clip("plain.mp4", size=(160, 240))
    write_clip("turned.mp4", size=(160, 240), rotation=90 * turns)  # anticlockwise
    cli("predict", "turned.mp4", "--score-thresh=1")
    plain, turned, drawn = (
        next(data.read_frames(f"{name}.mp4")).pixels for name in ("plain", "turned", "predictions/turned.boxes")
    )
    assert np.array_equal(turned, np.rot90(plain, turns, (1, 2)))
    assert np.array_equal(drawn.mean(0) > 200, turned.mean(0) > 200)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_a_cut_off_file_gives_its_frames_and_says_so(detector, notices, name):
    write_clip(name, range(0, 1600, 40), **{"movflags": "faststart"} if name == "clip.mp4" else {})
    assert len(list(data.read_frames(name))) == 40 and not notices()
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    count = len(list(detector(name)))
    assert 10 < count < 30 and notices() == [f"{name} is cut off or damaged; its {count} readable frames were used"]


def test_what_is_no_video_is_named_and_leaves_nothing(cli, detector, monkeypatch):
    write_clip("real.mp4")
    Path("list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    assert "list.mp4: unreadable video" in cli("predict", "list.mp4", status=1).err
    assert not list(Path().glob("predictions/*"))
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install av" in cli("predict", "real.mp4", status=1).err
