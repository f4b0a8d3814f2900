"""Runs that are killed, interrupted, short of disk, or spread over processes."""

import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tiny
import torch
from torch.testing import assert_close

import utils
from commands.shared.training_loop import TrainingLoop

EPOCHS = ["--epoch=12", "--plot-every=3", "--scale-jitter=0.2", "--use-drop"]


def assert_same_run(env, other):
    first, second = (torch.load(f"runs/{name}/last.pt", weights_only=True) for name in (env, other))
    assert_close(first["model"], second["model"], atol=0, rtol=0)
    first, second = (utils.RunFolder(Path("runs", name)).read_history() for name in (env, other))
    assert [record | {"seconds": 0} for record in first] == [record | {"seconds": 0} for record in second]


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.001)


def saved_at(folder):
    return (folder / "last.pt").exists() and (folder / "last.pt").stat().st_mtime_ns


def test_ten_kills_lose_nothing(cli, train, shapes):
    train("--env=unbroken", *EPOCHS)
    folder, rng = Path("runs/killed"), random.Random(0)
    command = [sys.executable, tiny.__file__, "train", "--env=killed", *tiny.OPTIONS, f"--data={shapes}", *EPOCHS]
    log, step = folder / "metrics.jsonl", 0
    for kill in range(10):
        for leftover in (log, *folder.glob(".*.partial")):  # so that their return shows how far the process is
            leftover.unlink(missing_ok=True)
        environment = os.environ | {"SLOW_DISK": "0.1"}
        with subprocess.Popen(
            command + ["--resume"] * (kill > 0), env=environment, stderr=subprocess.DEVNULL
        ) as process:
            wait_until(log.exists, process)
            if kill % 3 == 1:
                wait_until(lambda: any(folder.glob(".last.pt.*.partial")), process)
            elif kill:
                before = saved_at(folder)
                wait_until(lambda before=before: saved_at(folder) != before, process)
                time.sleep(rng.uniform(0, 0.05))
            process.kill()
        if step or (folder / "last.pt").exists():
            step, earlier = torch.load(folder / "last.pt", weights_only=True)["run"]["step"], step
            assert step >= earlier
    assert step > 0
    cli("train", "--env=killed", "--resume")
    assert_same_run("killed", "unbroken")
    assert not list(folder.glob(".*.partial"))


@pytest.mark.parametrize(
    ("name", "options"), [("SIGINT", []), ("SIGTERM", ["--use-adam", "--batch-size=2"]), ("SIGHUP", [])]
)
def test_a_signal_saves_first(cli, train, monkeypatch, name, options):
    number = getattr(signal, name, None) or pytest.skip(f"this system has no {name}")
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip(f"the tests were started with {name} ignored")
    train("--env=unbroken", *EPOCHS, "--epoch=2", *options)
    train_step = TrainingLoop.train_step

    def interrupted_step(loop, batch):
        if loop.step == 4:
            signal.raise_signal(number)
        train_step(loop, batch)

    monkeypatch.setattr(TrainingLoop, "train_step", interrupted_step)
    assert "from step 5" in train("--env=stopped", *EPOCHS, "--epoch=2", *options, status=128 + number).err
    cli("train", "--env=stopped", "--resume")
    assert_same_run("stopped", "unbroken")


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs SIGHUP")
def test_nohup_is_honoured():
    previous, interrupts = signal.signal(signal.SIGHUP, signal.SIG_IGN), utils.Interrupts()
    try:
        with interrupts.handled():
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert not interrupts.received


def test_a_closed_pipe_does_not_end_the_run(train, monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", Closed())
    monkeypatch.setattr(utils.Dashboard, "_post", lambda *_: None)
    assert "mean (mAP)" in train("--env=a").out


def test_data_that_vanishes_costs_no_step(cli, train, shapes, monkeypatch):
    options, train_step = ["--epoch=2", "--num-workers=0"], TrainingLoop.train_step
    train("--env=unbroken", *options)

    def unmounting_step(loop, batch):
        if loop.step == 10:
            os.rename("drive", "gone")
        train_step(loop, batch)

    monkeypatch.setattr(TrainingLoop, "train_step", unmounting_step)
    error = train("--env=cut", *options, data=shutil.copytree(shapes, "drive"), status=1).err
    assert "from step 11" in error and ".jpg" in error
    os.rename("gone", "drive")
    cli("train", "--env=cut", "--resume")
    assert_same_run("cut", "unbroken")


@pytest.mark.parametrize("also_gone", [[], ["report.html"]])
def test_resume_without_its_checkpoint_is_refused(cli, train, also_gone):
    train("--env=a")
    for name in "last.pt", *also_gone:
        os.rename(f"runs/a/{name}", name)
    before = {file: file.read_bytes() for file in Path("runs/a").glob("[!.]*")}
    assert "last.pt is missing" in cli("train", "--env=a", "--resume", status=2).err
    assert {file: file.read_bytes() for file in Path("runs/a").glob("[!.]*")} == before


def test_an_unfinished_run_is_named_as_such(cli, train, shapes, monkeypatch):
    predict, train_step = ["predict", shapes / "JPEGImages/test-000.jpg"], TrainingLoop.train_step
    train("--env=whole")
    error = cli(*predict).err
    assert str(Path("runs/whole/last.pt")) in error and "unfinished" not in error
    monkeypatch.setattr(
        TrainingLoop, "train_step", lambda *args: (train_step(*args), signal.raise_signal(signal.SIGINT))
    )
    train("--env=stopped", status=130)
    error = cli(*predict).err
    assert str(Path("runs/stopped/last.pt")) in error and "unfinished, at step 1" in error
    assert "different detectors" in cli(*predict, "--env=whole", "--load-path=runs/stopped/last.pt", status=2).err
    cli(*predict, "--env=whole", "--load-path=runs/whole/last.pt")


def test_a_full_disk_keeps_the_last_checkpoint(cli, train, monkeypatch):
    resource = pytest.importorskip("resource")
    train("--env=unbroken", "--epoch=3")
    limits, train_step = resource.getrlimit(resource.RLIMIT_FSIZE), TrainingLoop.train_step

    def filling_step(loop, batch):
        if loop.step == 12:
            loop.saver.wait()
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # writes then fail part of the way in
        train_step(loop, batch)

    monkeypatch.setattr(TrainingLoop, "train_step", filling_step)
    try:
        error = train("--env=full", "--epoch=3", status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        monkeypatch.setattr(TrainingLoop, "train_step", train_step)
    assert error.splitlines()[-1] == "error: runs/full/last.pt: File too large"
    assert torch.load("runs/full/last.pt", weights_only=True)["run"]["step"] == 8
    cli("train", "--env=full", "--resume")
    assert_same_run("full", "unbroken")


@pytest.mark.skipif(sys.platform != "linux", reason="keeps gloo on the loopback interface by its Linux name")
def test_two_processes_equal_one_at_twice_the_batch(cli, train, shapes):
    def two_processes(*words):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command = [*torchrun, "--nproc-per-node=2", tiny.__file__, *words]
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    # Sampling is off: the head takes every proposal, and these images have fewer anchors than the RPN's quota.
    options = ["--sampler=pseudo", "--precision=fp32", "--anchor-scales=3", "--lr=0.01", "--plot-every=1"]
    train("--env=one", "--batch-size=2", *options)
    printed = two_processes("train", "--env=two", *tiny.OPTIONS, f"--data={shapes}", "--epoch=1", *options)
    assert printed.count("mean (mAP)") == 1
    one, two = (torch.load(f"runs/{env}/last.pt", weights_only=True) for env in ("one", "two"))
    assert_close(two["model"], one["model"], atol=1e-5, rtol=1e-4)
    assert_close(
        *([record["total_loss"] for record in run["run"]["history"][:-1]] for run in (one, two)), atol=1e-4, rtol=0
    )

    words = ["eval", "--env=two", "--json", "--precision=fp32", "--device=cpu"]
    together, alone = json.loads(two_processes(*words)), json.loads(cli(*words).out)
    assert together["images"] == 5 and together["objects"] == alone["objects"]
    assert together["map"] == pytest.approx(alone["map"]) and alone["map"] > 0
    assert "number of processes" in cli("train", "--env=two", "--resume", status=2).err
