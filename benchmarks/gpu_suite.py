"""Everything that needs a GPU, in calls of under ten minutes. Each call goes on where the last one stopped.

python benchmarks/gpu_suite.py --data=VOCdevkit/VOC2007 [--work=runs/gpu-suite] [--minutes=9] [--pretrained=FILE]

Call it until it exits with 0, or with 1 if a stage failed; 3 means that stages remain. `--work` holds a log for each
stage, and `results.json`. Remove a stage's entry there to run it again. `--toy` tries the script itself on a CPU.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import fire  # noqa: E402

import data as datasets  # noqa: E402
import utils  # noqa: E402

STAGES_REMAIN = 3
SECONDS_TO_SAVE = 45
SPEED_ROWS = ("usual", "batch 8", "small", "odd", "large", "boxes", "class", "ResNet-50", "light", "commands")
WITHIN_6_GIB = """
import sys, torch, train
if torch.cuda.is_available():
    torch.cuda.set_per_process_memory_fraction(min(1, 6 * 2**30 / torch.cuda.get_device_properties(0).total_memory))
sys.exit(train.main())
"""


def stages(work, options, toy):
    """Each stage's arguments to Python, the most informative first."""

    def training(env, *words, program=("train.py",)):
        resume = ["--resume"] if (work / env / "config.json").exists() else []
        return [*program, "train", f"--env={env}", f"--runs-dir={work}", *options, *words, *resume]

    tests = ["tests/model/test_targets.py"] if toy else ["tests/model", "tests/test_trainer.py"]
    found = {
        "doctor": ["train.py", "doctor", "--json"],
        "pytest": ["-m", "pytest", "-q", *tests, "-k", "not export and not sm_120 and not simulated"],
    }
    for row in ["small"] if toy else SPEED_ROWS:
        found[f"speed-{row}"] = ["benchmarks/speed.py", f"--only={row}", "--rounds=1" if toy else "--compiled"]
    return found | {
        "paper": training("paper"),
        "eval": ["train.py", "eval", "--env=paper", f"--runs-dir={work}", "--json"],
        "fast": training("fast", "--recipe=fast"),
        "paper-6-gib": training("paper-6-gib", program=("-c", WITHIN_6_GIB)),
    }


def run(arguments, log, seconds):
    """The exit status, or None if the time ran out. A run that is told to stop saves first."""
    with (
        open(log, "a") as file,
        subprocess.Popen([sys.executable, *arguments], cwd=ROOT, stdout=file, stderr=file) as job,
    ):
        try:
            return job.wait(seconds)
        except subprocess.TimeoutExpired:
            job.terminate()
            try:
                job.wait(SECONDS_TO_SAVE)
            except subprocess.TimeoutExpired:
                job.kill()
    return None


def main(data="VOCdevkit/VOC2007", work="runs/gpu-suite", minutes=9, pretrained=None, port=None, toy=False):
    work, deadline = Path(str(work)).resolve(), time.monotonic() + 60 * minutes
    work.mkdir(parents=True, exist_ok=True)
    options = [f"--port={port}"] if port else []
    if toy:
        if not (data := work / "shapes").exists():
            datasets.make_shapes(data, n_train=16, n_test=2)
        options += ["--pretrained=false", "--min-size=64", "--anchor-scales=2,3", "--epoch=1"]
    elif pretrained:
        options.append(f"--pretrained={Path(str(pretrained)).resolve()}")
    options.append(f"--data={Path(str(data)).resolve()}")

    file = work / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    pending = [stage for stage in stages(work, options, toy).items() if results.get(stage[0], {}).get("status") is None]
    for name, arguments in pending:
        began = time.monotonic()
        status = run(arguments, work / f"{name}.log", max(0, deadline - began))
        if status is None and name == pending[0][0] and "train" not in arguments:
            status = "too slow"  # it had the whole call, and cannot resume
        seconds = results.get(name, {}).get("seconds", 0) if "train" in arguments else 0
        results[name] = {"status": status, "seconds": round(seconds + time.monotonic() - began, 1)}
        utils.write_json(file, results)
        print(f"{name}: {'to be continued' if status is None else 'passed' if status == 0 else f'failed ({status})'}")
        if status in (None, "too slow"):
            sys.exit(STAGES_REMAIN)
    sys.exit(int(any(result["status"] != 0 for result in results.values())))


if __name__ == "__main__":
    fire.Fire(main)
