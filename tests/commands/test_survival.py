"""Runs that are killed, interrupted, short of disk, or spread over processes."""

import json
import os
import random
import resource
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
    ("number", "options"), [(signal.SIGINT, []), (signal.SIGTERM, ["--use-adam", "--batch-size=2"])]
)
def test_a_signal_saves_first(cli, train, monkeypatch, number, options):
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


def test_a_full_disk_keeps_the_last_checkpoint(cli, train, monkeypatch):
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
    assert_close(*([record["total_loss"] for record in run["run"]["history"]] for run in (one, two)), atol=1e-4, rtol=0)

    words = ["eval", "--env=two", "--json", "--precision=fp32", "--device=cpu"]
    together, alone = json.loads(two_processes(*words)), json.loads(cli(*words).out)
    assert together["images"] == 5 and together["objects"] == alone["objects"]
    assert together["map"] == pytest.approx(alone["map"]) and alone["map"] > 0
    assert "number of processes" in cli("train", "--env=two", "--resume", status=2).err
