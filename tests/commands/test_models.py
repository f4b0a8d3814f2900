"""The options that describe a model reach every command."""

import json
import shutil
from pathlib import Path

import tiny
import torch
from dataset_files import write_voc
from torch.testing import assert_close

import utils
from commands.shared.models import make_room_for
from data import open_dataset

NAMES = "--classes=disc,square,triangle"


def found(cli, *words):
    return json.loads(cli("predict", *words, "--score-thresh=0.05", "--json", "--out=found.json").out)[0]["detections"]


def test_a_foreign_file_takes_its_anchors_and_names_from_the_options(cli, train, shapes, notices):
    net = tiny.network(class_names=["disc", "square", "triangle"], ratios=(1, 2, 4))
    torch.save(net.state_dict(), "foreign.pth")
    torch.save(net.checkpoint().content(), "ours.pt")
    image = next(shapes.glob("JPEGImages/*"))
    given = ["--load-path=foreign.pth", "--caffe-pretrain=false", "--ratios=1,2,4", "--anchor-scales=2,3,4", NAMES]
    assert found(cli, image, *given, "--min-size=96", "--max-size=160") == found(cli, image, "--load-path=ours.pt")
    assert not notices()
    cli("eval", *given, f"--data={shapes}", "--min-size=96")
    assert notices()[0].endswith("max_size=1000")

    train("--env=a", *given, "--lr=1e-12")
    assert_close(torch.load("runs/a/last.pt")["model"], dict(net.state_dict()))


def test_the_cap_and_the_nms_threshold_are_options(cli, train, shapes):
    torch.save(tiny.network().checkpoint().content(), "net.pt")
    words = next(shapes.glob("JPEGImages/*")), "--load-path=net.pt"
    assert len(found(cli, *words, "--nms-thresh=0.9")) > len(found(cli, *words)) > 2
    assert len(found(cli, *words, "--max-detections=2")) == 2
    assert "reached the cap of 2" in cli("predict", *words, "--max-detections=2", "--score-thresh=0.05").err
    train("--env=a", "--max-detections=7", "--nms-thresh=0.6")
    assert torch.load("runs/a/last.pt")["attributes"][""].items() >= {"nms_thresh": 0.6, "max_detections": 7}.items()


def test_a_default_cap_never_cuts_a_crowded_image(narrow, tmp_path):
    write_voc(tmp_path, {"a": [("dog", 1 + x % 30, 1 + x // 30, 40, 50) for x in range(150)], "b": []})
    for config, expected in ((utils.Config(), 300), (utils.Config(max_detections=100), 100)):
        net = tiny.network()
        net.max_detections = 100
        make_room_for(open_dataset(tmp_path, "all"), net, config)
        assert net.max_detections == expected


def test_check_gives_its_whole_report_when_a_listed_image_is_missing(cli, shapes, tmp_path):
    folder = Path(shutil.copytree(shapes, tmp_path / "shapes"))
    gone = next(folder.glob("JPEGImages/*"))
    gone.unlink()
    printed = cli("check", f"--data={folder}", status=1)
    assert gone.stem in printed.out and "anchor" in printed.out and Path("contact_sheet.jpg").exists()
