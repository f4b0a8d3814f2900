"""Files written by earlier releases. Never rewrite them: when a format changes, add a folder for the new version."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch
from torch.testing import assert_close

import model
from trainer import FasterRCNNTrainer

VERSIONS = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda f: f.name
)


@VERSIONS
def test_a_checkpoint_gives_the_detections_that_it_gave(narrow, folder):
    net = model.FasterRCNN.load(folder / "last.pt", "cpu", "fp32")
    assert net.class_names == ("disc", "square", "triangle")
    assert [p.requires_grad for p in net.extractor.parameters()] == [False] * 8 + [True] * 18
    assert tiny.matched_share(json.loads((folder / "detections.json").read_text()), tiny.detections(net)) >= 0.95


@VERSIONS
def test_the_optimiser_comes_back_whole(narrow, folder):
    config = json.loads((folder / "config.json").read_text())
    options = {name: config[name] for name in config.keys() & {"use_adam", "decoupled_decay", "backbone_lr"}}
    trainer = FasterRCNNTrainer(tiny.network(), **options)
    trainer.load(folder / "last.pt")
    assert_close(trainer.optimizer.state_dict(), torch.load(folder / "last.pt")["optimizer"], atol=0, rtol=0)


@VERSIONS
def test_a_run_folder_scores_and_resumes_with_its_records(cli, shapes, port, folder):
    shutil.copytree(folder, "runs/old")
    if folder.name != "v1":  # later runs know their images' bytes, so those are kept
        shapes = folder.with_name("v2") / "shapes"
    assert json.loads(cli("eval", f"--data={shapes}", "--json").out)["images"] == 5
    cli("train", "--env=old", "--resume", f"--data={shapes}", f"--port={port}")
    run = torch.load("runs/old/last.pt", weights_only=True)["run"]
    assert run["step"] == 16
    assert run["history"][0] == json.loads((folder / "metrics.jsonl").read_text().splitlines()[0])


@pytest.mark.parametrize(
    ("backbone", "settings", "digest"),
    [
        ("resnet50-fpn", {}, "e6c75a8700bc"),
        ("resnet50-fpn", {"v2": True}, "d0a3fa503d62"),
        ("resnet18-fpn", {}, "439f14723184"),
    ],
)
def test_the_resnets_tensors_keep_their_names_and_shapes(backbone, settings, digest):
    """Their checkpoints are too large to keep, and a change here would orphan users' files."""
    with torch.device("meta"):
        state = model.BACKBONES[backbone](pretrained=False, **settings).state_dict()
    layout = sorted((name, list(value.shape)) for name, value in state.items())
    assert hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:12] == digest
