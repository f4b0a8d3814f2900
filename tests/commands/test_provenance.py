"""A run knows the images that it trained on, whatever they are called now."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch

import model
from trainer import FasterRCNNTrainer


@pytest.fixture
def folder(shapes, tmp_path):
    return Path(shutil.copytree(shapes, tmp_path / "shapes"))


def exchange(folder, count):
    """Move so many names between the two lists."""
    files = [folder / f"ImageSets/Main/{split}.txt" for split in ("trainval", "test")]
    first, second = (file.read_text().split() for file in files)
    files[0].write_text("\n".join(second[:count] + first[count:]))
    files[1].write_text("\n".join(first[:count] + second[count:]))


def test_eval_leaves_out_what_was_trained_on_unless_the_split_is_asked_for(cli, train, folder):
    train("--env=a", data=folder)
    exchange(folder, 2)
    FasterRCNNTrainer(model.FasterRCNN.load("runs/a/last.pt")).save("copy.pt")
    for source in (["--env=a"], ["--load-path=copy.pt", f"--data={folder}"]):
        printed = cli("eval", "--json", *source)
        assert json.loads(printed.out)["images"] == 3 and "left out of scoring: 2 images of 'test'" in printed.err
    printed = cli("eval", "--json", "--split=test")
    assert json.loads(printed.out)["images"] == 5 and "includes 2 images" in printed.err

    exchange(folder, 2)
    exchange(folder, 5)
    assert "trained on all of 'test'" in cli("eval", status=1).err


def test_a_fine_tuned_model_remembers_its_ancestors_images(train, folder):
    train("--env=a", data=folder)
    exchange(folder, 2)
    assert "left out of scoring: 2 images" in train("--env=b", "--load-path=runs/a/last.pt", data=folder).err
    assert len(torch.load("runs/b/last.pt")["trained_on"]) == 10


def test_resume_refuses_other_images_and_takes_moved_ones(cli, train, folder):
    train("--env=a", data=folder)
    before = Path("runs/a/last.pt").read_bytes()
    exchange(folder, 1)
    assert "the run's own data" in cli("train", "--env=a", "--resume", status=2).err
    exchange(folder, 1)
    cli("train", "--env=a", "--resume", f"--data={folder.rename('moved')}")
    assert Path("runs/a/last.pt").read_bytes() == before


def test_a_version_1_run_that_trained_on_a_twin_resumes_and_does_not_score_it(cli, folder, port):
    shutil.copytree(tiny.ROOT / "tests/formats/v1", "runs/old")
    trained, scored = (
        (folder / f"ImageSets/Main/{split}.txt").read_text().split()[0] for split in ("trainval", "test")
    )
    for kind in ("JPEGImages/{}.jpg", "Annotations/{}.xml"):
        shutil.copy(folder / kind.format(trained), folder / kind.format(scored))
    config = Path("runs/old/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"data": [str(folder)], "port": port}))
    assert json.loads(cli("eval", "--json").out)["images"] == 4
    printed = cli("train", "--env=old", "--resume")
    assert "8 images of 'trainval'" in printed.err and "left out of scoring: 1 image" in printed.err


def test_a_checkpoint_moved_away_in_the_first_epoch_is_missed(cli, train):
    train("--env=a")
    for name in ("last.pt", "report.html", "metrics.jsonl"):
        Path("runs/a", name).unlink()
    assert "last.pt is missing" in cli("train", "--env=a", "--resume", status=2).err
