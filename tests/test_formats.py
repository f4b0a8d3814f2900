"""Files written by earlier releases. Never rewrite them: when a format changes, add a folder for the new version."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch

import model

VERSION_1 = Path(__file__).with_name("formats") / "v1"


def test_a_checkpoint_gives_the_detections_that_it_gave(narrow):
    net = model.FasterRCNN.load(VERSION_1 / "last.pt", "cpu", "fp32")
    assert net.class_names == ("disc", "square", "triangle")
    expected = json.loads((VERSION_1 / "detections.json").read_text())
    assert tiny.matched_share(expected, [part[0] for part in net.predict([tiny.picture()])]) >= 0.95


def test_a_run_folder_resumes_with_its_momentum_and_records(cli, shapes, port):
    shutil.copytree(VERSION_1, "runs/old")
    cli("train", "--env=old", "--resume", f"--data={shapes}", f"--port={port}")
    run = torch.load("runs/old/last.pt", weights_only=True)["run"]
    assert run["step"] == 16
    assert run["history"][0] == json.loads((VERSION_1 / "metrics.jsonl").read_text().splitlines()[0])


@pytest.mark.parametrize(("v2", "digest"), [(False, "e6c75a8700bc"), (True, "d0a3fa503d62")])
def test_the_resnets_tensors_keep_their_names_and_shapes(v2, digest):
    """Its checkpoint is too large to keep, and a change here would orphan users' files."""
    with torch.device("meta"):
        state = model.FasterRCNNResNet50FPN(pretrained=False, v2=v2).state_dict()
    layout = sorted((name, list(value.shape)) for name, value in state.items())
    assert hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:12] == digest
