"""What `check` and `eval` write, and what they leave alone."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import tiny

import utils
from trainer import FasterRCNNTrainer

EVAL = ["eval", "--load-path=net.pt", "--data=flat", "--device=cpu"]


@pytest.fixture(autouse=True)
def flat(cli, shapes):
    """Images and annotations in one folder, and a detector of their classes."""
    for name in ("JPEGImages", "Annotations"):
        shutil.copytree(shapes / name, "flat", dirs_exist_ok=True)
    for file in Path("flat").glob("*.xml"):
        file.write_text(file.read_text().replace("disc", "圆"), "utf-8")
    FasterRCNNTrainer(tiny.network(class_names=["圆", "square", "triangle"])).save("net.pt")


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.parametrize("name", ["test-000.jpg", "test-000.xml", "sheet.png", "sheets/first.jpg"])
def test_a_sheet_neither_replaces_nor_joins_the_data(cli, name):
    before = contents("flat")
    assert Path(name).name in cli("check", "--data=flat", f"--out=flat/{name}", status=2).err
    assert contents("flat") == before


@pytest.mark.parametrize("out", ["sheet.png", "sheet.jpg", "flat/sheet.boxes.jpg"])
def test_a_named_sheet_is_replaced(cli, shapes, out):
    cli("check", "--data=flat", f"--out={out}")
    before = Path(out).read_bytes()
    cli("check", f"--data={shapes}", f"--out={out}")
    assert Path(out).read_bytes() != before


def test_each_data_set_keeps_its_own_sheet(cli, shapes):
    sheets = [json.loads(cli("check", f"--data={data}", "--json").out) for data in ("flat", shapes, "flat")]
    names = ["contact_sheet.jpg", "contact_sheet-2.boxes.jpg", "contact_sheet.jpg"]
    assert [sheet["contact_sheet"] for sheet in sheets] == names


def test_eval_replaces_only_scores_of_the_same_inputs(cli):
    cli(*EVAL)
    cli(*EVAL, "--coco")
    before = contents("evaluation")
    assert b"AP50" in before["scores.json"]
    assert "evaluation-2" in cli(*EVAL, "--split=train").err
    assert "test-000.xml" in cli(*EVAL, "--out=flat/test-000.xml", status=2).err
    assert contents("evaluation") == before


def test_a_failed_report_leaves_the_earlier_scores(cli, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    cli(*EVAL)
    before = contents("evaluation")
    monkeypatch.setattr(utils, "write_report", full_disk)
    assert f"evaluation{os.sep}report.html: No space" in cli(*EVAL, "--coco", status=1).err
    assert contents("evaluation") == before


def test_a_console_that_lacks_the_letters_of_a_class(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    cli("check", "--data=flat")
    assert rb"\u5706" in sys.stdout.buffer.getvalue()
