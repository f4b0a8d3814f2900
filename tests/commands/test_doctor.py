import json

import pytest
import torch

import model
from model.ops import choice


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr("commands.doctor.MOST_CALLS", 1)
    model.ops.fastest.cache_clear()
    yield
    model.ops.fastest.cache_clear()


def test_it_reports_versions_checks_and_times_and_writes_nothing(cli, tmp_path):
    report = json.loads(cli("doctor", "--json").out)
    assert report["ok"] is True and report["versions"]["torch"].startswith(torch.__version__.split("+")[0])
    assert any("roi_pool" in check["name"] for check in report["checks"])
    assert report["step"]["ms"] > 0 and report["prediction"]["ms"] > 0
    assert "plain PyTorch" in cli("doctor", "--plain").out
    assert not list(tmp_path.iterdir())


def test_a_wrong_kernel_and_a_crash_are_reported_in_full(cli, monkeypatch):
    wrong = choice.Candidate("new", "max_pool", lambda x: -torch.max_pool2d(-x, 2))
    monkeypatch.setattr(choice, "candidates", lambda *_: [wrong])
    monkeypatch.setattr(model.engine.Step, "take", lambda *_: 1 / 0)
    report = json.loads(cli("doctor", "--json", status=1).out)
    assert report["ok"] is False and report["prediction"]["ms"] > 0
    assert [check["name"] for check in report["checks"] if not check["ok"]] == ["new max_pool", "step"]


def test_a_runs_first_line_names_its_paths(cli, train):
    assert "vectorised (top_scores" in train().err.splitlines()[0]
    assert "plain PyTorch" in train("--env=plain", "--plain").err.splitlines()[0]
    assert "plain PyTorch" in cli("eval", "--plain").err.splitlines()[0]


def test_running_out_of_memory_saves_the_run_and_ends_in_one_line(cli, train, monkeypatch):
    grad, calls = torch.autograd.grad, iter(range(100))

    def short(*arguments, **options):
        if options.get("allow_unused") and next(calls) == 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return grad(*arguments, **options)

    monkeypatch.setattr(torch.autograd, "grad", short)
    *_, stopped, error = train(status=1).err.splitlines()
    assert stopped.endswith("from step 3") and error.startswith("error: cpu ran out of memory while training; lower")
    assert "mAP" in cli("train", "--resume").out
