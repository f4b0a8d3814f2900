import os
import shutil
import subprocess
import sys

import pytest
import tiny

PACKAGES = {"data", "model", "utils"}
TRAIN_INSTALLED = """
import sys
import frcnn.model.vgg16 as vgg16
from frcnn import Detector, FasterRCNNVGG16
from frcnn.train import main

vgg16.BLOCKS, vgg16.FC_WIDTH = ((8,),) * 5, 16
assert main(sys.argv[1:]) == 0
assert type(Detector.load("runs/faster-rcnn/last.pt").net) is FasterRCNNVGG16
assert "site" in vgg16.__file__ and not {"data", "model", "utils"} & set(sys.modules)
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_beside_a_users_own_modules_it_trains(source, shapes, tmp_path):
    def run(*command, cwd=tmp_path, **variables):
        result = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    clone, site, project = tmp_path / "clone", tmp_path / "site", tmp_path / "project"
    for name in (*PACKAGES, "commands"):
        shutil.copytree(tiny.ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for pattern in ("*.py", "*.pyi", "*.toml", "*.md", "*.txt", "py.typed", "LICENSE"):
        for file in tiny.ROOT.glob(pattern):
            shutil.copy(file, clone)
    pip, offline = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        run(*pip, "wheel", *offline, clone)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."],
        ):
            run("git", *words, cwd=clone)
        requirement = f"git+{clone.as_uri()}"
    run(*pip, "install", *offline, "--target", site, requirement)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "frcnn"}

    project.mkdir()
    for name in PACKAGES:
        (project / f"{name}.py").write_text("raise ImportError('this is the user\\'s own module')")
    words = ["train", *tiny.OPTIONS, f"--data={shapes}", "--epoch=1"]
    assert "mean (mAP)" in run(sys.executable, "-c", TRAIN_INSTALLED, *words, cwd=project, PYTHONPATH=str(site))
    for command in ([site / "bin/frcnn"], [sys.executable, "-m", "frcnn.train"]):
        assert "usage: frcnn" in run(*command, "--help", cwd=project, PYTHONPATH=str(site))


def test_a_command_prints_nothing_as_python_exits(tmp_path):
    command = [sys.executable, tiny.ROOT / "train.py", "eval"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr.splitlines()
    assert len(lines) == 1 and lines[0].startswith("error:")
