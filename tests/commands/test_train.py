import json
import os
import re
import shutil
from pathlib import Path
from unittest import mock

import pytest
import tiny
import torch
from torch.testing import assert_close

import utils
from data import make_shapes

SHARED = tiny.ROOT.parent / "shared/data"


def saved(env, name="last.pt"):
    return torch.load(f"runs/{env}/{name}", weights_only=True)


def history(env):
    return utils.RunFolder(Path("runs", env)).read_history()


@pytest.fixture
def own_shapes(shapes, tmp_path):
    return Path(shutil.copytree(shapes, tmp_path / "shapes"))


def truncate(path):
    path.write_bytes(path.read_bytes()[:2000])


def test_train_then_eval_with_no_option(cli, train):
    train("--env=older")
    assert "mean (mAP)" in train("--env=2024_01", "--epoch=3", "--plot-every=3").out
    assert set(os.listdir("runs/2024_01")) - {".lock", ".saved"} == {
        "config.json",
        "last.pt",
        "metrics.jsonl",
        "report.html",
    }
    assert "optimizer" not in saved("2024_01")
    config = json.loads(Path("runs/2024_01/config.json").read_text())
    assert (config["lr"], config["max_size"], config["classes"]) == (0.001, 1000, ["disc", "square", "triangle"])
    assert {record["epoch"]: record["lr"] for record in history("2024_01")[:-1]} == {1: 0.001, 2: 0.001, 3: 0.0001}

    scores = json.loads(cli("eval", "--json", "--device=cpu").out)
    assert scores["checkpoint"] == str(Path("runs/2024_01/last.pt"))
    assert (scores["ap"], scores["images"], scores["split"]) == (history("2024_01")[-1]["ap"], 5, "test")
    assert Path("runs/2024_01/eval/report.html").is_file()
    scores = json.loads(cli("eval", "--json", "--env=older", "--test-num=2", "--split=trainval", "--coco").out)
    assert (scores["images"], scores["split"]) == (2, "trainval") and "AP50" in scores["coco"]


def test_eval_needs_a_runs_options_only_to_find_its_data(cli, train, shapes):
    train("--env=a")
    Path("runs/a/config.json").write_text("{")
    assert "config.json: is damaged" in cli("eval", status=1).err
    assert "leaves out the run's settings" in cli("eval", f"--data={shapes}").err
    assert Path("runs/a/eval/report.html").is_file()


def test_a_run_is_never_overwritten(train):
    train("--env=a")
    before = Path("runs/a/last.pt").read_bytes()
    assert "--resume" in train("--env=a", status=2).err
    assert "--epoch cannot change" in train("--env=a", "--resume", "--epoch=5", status=2).err
    with utils.RunFolder(Path("runs/a")).locked():
        assert "another process" in train("--env=a", "--resume", status=2).err
    train("--env=a", "--resume")
    assert Path("runs/a/last.pt").read_bytes() == before
    assert sum("map" in record for record in history("a")) == 1


@pytest.mark.parametrize("sampler", utils.SAMPLERS)
def test_every_sampler_trains_with_the_fast_recipe(train, sampler):
    train("--env=a", f"--sampler={sampler}", "--recipe=fast", "--batch-size=3")
    assert history("a")[0]["step"] == 3 and history("a")[0]["total_loss"] > 0
    config = utils.RunFolder(Path("runs/a")).read_config()
    assert (config.sampler, config.schedule, config.batch_size) == (sampler, "cosine", 3)


def test_best_is_chosen_on_validation_only(train, own_shapes, monkeypatch):
    lists = own_shapes / "ImageSets/Main"
    names = (lists / "trainval.txt").read_text().split()
    (lists / "trainval.txt").unlink()
    (lists / "train.txt").write_text("\n".join(names[:6]))
    (lists / "val.txt").write_text("\n".join(names[6:]))
    maps, score_voc = iter([0.2, 0.5, 0.3, 0.9]), utils.score_voc
    monkeypatch.setattr(utils, "score_voc", lambda *arguments: score_voc(*arguments) | {"map": next(maps)})
    train("--env=a", "--epoch=3", "--lr-decay=1", data=own_shapes)
    assert [record["split"] for record in history("a") if "map" in record] == ["val", "val", "val", "test"]
    monkeypatch.setattr(utils, "score_voc", score_voc)
    train("--env=two-epochs", "--epoch=2", "--lr-decay=1", data=own_shapes)
    assert_close(saved("a", "best.pt")["model"], saved("two-epochs")["model"], atol=0, rtol=0)


def test_fine_tuning(cli, train, own_shapes, notices):
    train("--env=a")
    first, start = saved("a")["model"], ["--load-path=runs/a/last.pt", "--lr=1e-12"]
    train("--env=reordered", *start, "--classes=Triangle,disc,square")
    assert_close(saved("reordered")["model"]["head.score.weight"], first["head.score.weight"][[0, 3, 1, 2]])

    for file in own_shapes.glob("Annotations/*.xml"):
        file.write_text(file.read_text().replace("disc", "coin"))
    error = cli("eval", "--env=a", f"--data={own_shapes}", status=1).err
    assert "coin" in error and ".xml" in error
    train("--env=other", *start, "--anchor-scales=3", data=own_shapes)
    assert "anew for 1 of the 3" in notices()[0] and "other anchors" in notices()[1]
    other = saved("other")["model"]
    assert_close(other["head.classifier.0.weight"], first["head.classifier.0.weight"])
    assert_close(other["head.score.weight"][2:], first["head.score.weight"][2:])
    assert not torch.allclose(other["head.score.weight"][1], first["head.score.weight"][1], atol=1e-3)
    assert len(other["rpn.score.bias"]) == 6


def test_unreadable_images(cli, train, own_shapes):
    truncate(own_shapes / "JPEGImages/trainval-002.jpg")
    truncate(own_shapes / "JPEGImages/test-001.jpg")
    error = train("--env=a", data=own_shapes).err
    assert error.count("trainval-002.jpg") == 1 and "test-001.jpg" in error
    assert saved("a")["run"]["step"] == 7
    assert "test-001.jpg" in cli("eval", status=1).err
    cli("check", f"--data={own_shapes}")

    truncate(own_shapes / "JPEGImages/trainval-005.jpg")
    for error in (train("--env=b", data=own_shapes, status=1).err, cli("check", f"--data={own_shapes}", status=1).err):
        assert "trainval-002.jpg" in error and "trainval-005.jpg" in error
    assert not Path("runs/b").exists()
    assert len(json.loads(cli("check", f"--data={own_shapes}", "--json", status=1).out)["unreadable"]) == 3


def test_a_run_that_diverges_stops_and_names_the_images(train):
    error = train("--env=a", "--lr=1e15", "--epoch=9", status=1).err
    assert "not been finite" in error and "trainval-00" in error
    assert all(value.isfinite().all() for value in saved("a")["model"].values())


def test_a_live_dashboard_gets_everything_and_changes_nothing(train, monkeypatch):
    assert train("--env=unwatched", "--plot-every=4").err.count("No live plots") == 1
    monkeypatch.setattr(utils, "Dashboard", mock.create_autospec(utils.Dashboard))
    train("--env=watched", "--plot-every=4")
    board = utils.Dashboard.return_value
    assert [call.args[0] for call in board.log.call_args_list] == history("watched")
    assert [matrix.shape for matrix in board.show_confusion.call_args.args] == [(2, 2), (4, 4)]
    assert board.show_images.called and board.close.called
    assert_close(saved("watched")["model"], saved("unwatched")["model"], atol=0, rtol=0)


def test_a_plain_run_says_little(cli, own_shapes, monkeypatch):
    monkeypatch.setattr(utils, "Dashboard", mock.create_autospec(utils.Dashboard))
    for file in own_shapes.glob("Annotations/*.xml"):
        file.write_text(re.sub("square|triangle", "disc", file.read_text()))
    options = [option for option in tiny.OPTIONS if not option.startswith("--port")]
    assert "with 1 class," in cli("train", *options, f"--data={own_shapes}", "--epoch=1").err
    assert utils.Dashboard.call_args.args[-1] is False  # no server is expected


def test_sets_are_joined(train, shapes, tmp_path):
    make_shapes(tmp_path / "more", n_train=3, n_test=1, seed=1)
    train("--env=a", data=f"{shapes},{tmp_path / 'more'}")
    assert saved("a")["run"]["step"] == 11


@pytest.mark.skipif(not (SHARED / "chess").is_dir(), reason="needs Roboflow's Chess Pieces")
def test_a_roboflow_export_trains_and_is_scored_with_its_own_ids(cli, train):
    train("--env=chess", data=SHARED / "chess")
    assert "AP50" in json.loads(cli("eval", "--json", "--score-thresh=0").out)["coco"]
    source = json.loads((SHARED / "chess/test/_annotations.coco.json").read_text())
    results = json.loads(Path("runs/chess/eval/coco_results.json").read_text())
    assert {row["category_id"] for row in results} == {
        row["id"] for row in source["categories"][1:]
    }  # 0 is their parent
    assert {row["image_id"] for row in results} <= {row["id"] for row in source["images"]}


def test_demo_runs_twice(cli, port):
    make_shapes("runs/demo-data", n_train=1, n_test=1)  # the user's own
    for env in ("demo", "demo-2"):
        assert "triangle" in cli("demo", "--pretrained=false", "--epoch=1", f"--port={port}", "--device=cpu").out
        assert len(list(Path("runs", env, "predictions").glob("*.jpg"))) == 20
    assert len(os.listdir("runs/demo-data/JPEGImages")) == 2
