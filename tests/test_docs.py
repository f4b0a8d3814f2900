"""The manual's examples run, on a narrow network."""

import os
import re
import runpy
import shlex
import shutil

import pytest
import tiny
import torch
from PIL import Image

import model
import utils
from commands.shared import recipe
from trainer import FasterRCNNTrainer

DOCS = tiny.ROOT / "docs"
PAGES = [tiny.ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line.split("python train.py")[1], comments=True) for line in lines if "python train.py" in line]


@pytest.fixture
def workspace(cli, shapes, monkeypatch):
    """The files that the examples name."""
    tiny.save_imagenet_weights("imagenet.pt")
    monkeypatch.setattr(model.io.pretrained, "locate", lambda *_: "imagenet.pt")
    monkeypatch.setattr(model.io, "load_resnet", lambda *_: None)
    for name, value in {"LEAST_UPDATES": 2, "LEAST_EPOCHS": 1, "LEAST_PIXELS": 64 * 96}.items():
        monkeypatch.setattr(recipe, name, value)
    tiny.write_clip("clip.mp4")
    cv2 = pytest.importorskip("cv2")
    monkeypatch.setattr(cv2, "VideoCapture", lambda _, camera=cv2.VideoCapture: camera("clip.mp4"))
    monkeypatch.setattr(utils, "Dashboard", lambda *_: utils.Logger())  # the examples name no port of ours
    shutil.copytree(shapes, "my_folder")
    shutil.copytree(shapes, "VOCdevkit/VOC2007")
    os.mkdir("photos")
    for name in ("street.jpg", "photos/a.jpg"):
        Image.fromarray(tiny.picture().transpose(1, 2, 0)).save(name)
    FasterRCNNTrainer(tiny.network(class_names=["person", "car", "dog"])).save("runs/voc/last.pt")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(workspace, page):
    pytest.importorskip("captum")
    names = {}
    for block in blocks(page, "python"):
        names.pop("losses", None)
        exec(block, names)
        assert "train_step" not in block or 0 < names["losses"].total_loss < torch.inf


def test_the_guide_from_start_to_end(workspace, cli):
    pytest.importorskip("onnxscript")
    for words in commands(DOCS / "guide.md"):
        cli(*words, *[*tiny.OPTIONS, "--epoch=1"] * (words[0] == "train" and "--resume" not in words))
    for name in (
        "contact_sheet.jpg",
        "runs/mine/eval/report.html",
        "predictions/a.boxes.jpg",
        "predictions-2/clip.boxes.mp4",
        "to_correct/images/a.jpg",
        "model.onnx",
    ):
        assert os.path.isfile(name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in commands(page):
        assert tiny.parsed(words).given <= {"inputs", *utils.Config().options(words[0])}
    for link in re.findall(r"\[[^\]:]+\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


def test_the_options_page_is_current():
    assert (DOCS / "options.md").read_text() == runpy.run_path(DOCS / "write_options.py")["page"]()


def test_the_notebook_runs_and_shows_every_step(narrow, tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    tiny.save_imagenet_weights(tmp_path / "imagenet.pt")
    setup = f"""
import sys; sys.path[:0] = {[str(tiny.ROOT), str(tiny.ROOT / "tests")]}
import model, tiny
tiny.narrow_vgg16()
model.io.pretrained.locate = lambda *_: "imagenet.pt"
"""
    notebook = nbformat.read(DOCS / "walkthrough.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(setup))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    for cell in notebook.cells[1:]:
        assert cell.cell_type != "code" or any("image/jpeg" in output.get("data", {}) for output in cell.outputs)
