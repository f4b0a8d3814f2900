import os
import subprocess
import sys

import pytest
from tiny import ROOT, parsed

from utils import Config, lr_factor
from utils.options.config import COMMANDS, flag, options_of


@pytest.mark.parametrize(
    ("words", "name", "value"),
    [
        *((f"--env={text}", "env", text) for text in ("2007", "2024_01", "1e3", "None", "[1]", "a=b")),
        ("--use-drop=false", "use_drop", False),
        ("--use_drop", "use_drop", True),
        ("--use-drop False --epoch 3", "use_drop", False),
        ("--use-Adam", "use_adam", True),
        ("--classes=cat", "classes", ("cat",)),
        ("--classes=a-b,c", "classes", ("a-b", "c")),
        ("--anchor-scales=2,4,8", "anchor_scales", (2, 4, 8)),
        ("--voc-data-dir here", "data", (os.path.abspath("here"),)),
        ("--data=a,b", "data", (os.path.abspath("a"), os.path.abspath("b"))),
        ("--sampler=OHEMSampler", "sampler", "ohem"),
        ("--recipe=fast", "schedule", "cosine"),
        ("--batch-size=2 --recipe=fast", "batch_size", 2),
        ("--recipe=fast --use-adam", "lr", None),
    ],
)
def test_values(words, name, value):
    assert getattr(parsed(["train", *words.split()]), name) == value


def test_file_names_stay_as_typed():
    config = parsed(["predict", "000001", "--json", "1e3", "--", "-dash.jpg"])
    assert config.inputs == ("000001", "1e3", "-dash.jpg") and config.json


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --epohc=3", "did you mean --epoch"),
        ("trian", "did you mean train"),
        ("train --env=../x", "--env needs a plain name"),
        ("train --env", "--env needs"),
        ("train --lr=abc", "--lr needs a number"),
        ("train --lr=nan", "--lr needs a number"),
        ("train --batch-size=0", "--batch-size needs a whole number from 1"),
        ("train --anchor-scales=2,,4", "--anchor-scales"),
        ("train --device=cuda:99 --data=.", "--device: there is no device"),
        ("train --device=tpu --data=.", "--device"),
        ("train --precision=int8", "--precision"),
        ("train --data=a --data=b", "twice"),
        ("train voc", "takes only --option=value"),
        ("train --env=voc", "host.robots.ox.ac.uk"),
        ("train --env=voc --resume", "no such run"),
        ("eval --lr=1", "an option of train, not of eval"),
        ("eval", "no trained run"),
        ("predict", "needs an image"),
        ("export --out=last.pt", "onnx"),
    ],
)
def test_a_bad_command_line_gets_one_line_and_runs_nothing(cli, words, message):
    (line,) = cli(*words.split(), status=2).err.splitlines()
    assert message in line
    assert os.listdir() == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_every_option(cli, command):
    text = cli(command, "--epoch=3", "--help").out
    assert all(f"{flag(name)} " in text for name in options_of(command))
    assert os.listdir() == []


def test_help_imports_no_heavy_library():
    code = "import sys, train; train.main(['train', '--help']); assert not {'torch', 'numpy'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True).returncode == 0


def test_schedules():
    assert [lr_factor(Config(), epoch * 5, 5) for epoch in range(14)] == [1] * 10 + [0.1] * 4
    assert [lr_factor(Config(epoch=3), epoch, 1) for epoch in range(3)] == [1, 1, 0.1]
    cosine = [lr_factor(Config(epoch=2, schedule="cosine", warmup=0.5), step, 4) for step in (0, 4)]
    assert cosine == pytest.approx([0.5, 0.5])
