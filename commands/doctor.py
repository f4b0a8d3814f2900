"""`doctor`: what is installed, which fast paths work here, and how long a step and a prediction take."""

import json
import platform
import statistics
import sys
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any

import torch

from . import model, trainer, utils
from .shared.models import device_of, set_to_run

PACKAGES = ("frcnn", "torch", "torchvision", "triton", "numpy", "pillow")
GPU_SIZE, CPU_SIZE = (600, 800), (300, 400)  # a slow CPU has to finish within a minute too
GPU_WARM_UP = 3  # two eager calls and the first replay
SECONDS_OF_TIMING, MOST_CALLS = 2, 50
MOST_LOSS_DIFFERENCE = 0.1  # a share; in low precision, the two paths sample other proposals


def run(config: utils.Config) -> None:
    with utils.process_group(device_of(config)) as device:
        report = examine(config, device)
    print(json.dumps(report) if config.json else describe(report))
    if not report["ok"]:
        raise ValueError("not every check passed; --plain runs without the fast paths")


def examine(config: utils.Config, device: torch.device) -> dict[str, Any]:
    size = CPU_SIZE if device.type == "cpu" else GPU_SIZE
    checks: list[dict[str, Any]] = []
    report: dict[str, Any] = {"versions": versions(), "device": device_name(device), "image": list(size)}

    def attempt(name: str, work: Callable[[], Any]) -> Any:
        try:
            result, problem = work(), None
        except Exception as error:  # the report is what a user sends us, so it is always finished
            result, problem = None, model.ops.first_line(error)
        checks.append({"name": name, "ok": problem is None, "problem": problem})
        return result

    if config.device == "auto" and torch.cuda.is_available():  # `auto` passes over a GPU that torch has no code for
        attempt("first GPU", lambda: model.engine.choose_device("cuda:0"))
    with torch.random.fork_rng([] if device.type == "cpu" else [device]):
        torch.manual_seed(0)
        net = model.FasterRCNNVGG16(pretrained=False, min_size=size[0])
        net.freeze_early_layers()
        report["paths"] = attempt("set-up", lambda: set_to_run(net, config, device).describe_paths())
        if report["paths"]:
            for library, operation, problem in net.runtime.choice(device).checks:
                checks.append({"name": f"{library} {operation}", "ok": problem is None, "problem": problem})
            image = torch.randint(256, (3, *size), dtype=torch.uint8)
            report["prediction"] = attempt("prediction", lambda: measure(lambda: net.predict([image]), device))
            if config.precision != "int8":
                bboxes = torch.tensor([[[0.1, 0.1, 0.7, 0.6]]]) * torch.tensor(size).repeat(2)
                batch = net.preprocessor([image], device=device), bboxes, torch.tensor([[0]])
                learner = trainer.FasterRCNNTrainer(net, lr=1e-6)
                report["step"] = attempt("step", lambda: measure(lambda: learner.train_step(*batch), device))
                attempt("losses as on the plain path", lambda: compare_with_plain(learner, batch))
            if net.can_record():
                attempt("CUDA graphs", lambda: require_graphs(net))
    return {"ok": all(check["ok"] for check in checks), **report, "checks": checks}


def measure(work: Callable[[], object], device: torch.device) -> dict[str, float | None]:
    def seconds() -> float:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    for _ in range(1 if device.type == "cpu" else GPU_WARM_UP):
        seconds()
    times = [seconds()]
    while sum(times) < SECONDS_OF_TIMING and len(times) < MOST_CALLS:
        times.append(seconds())
    peak = peak_bytes(device)
    return {"ms": round(1e3 * statistics.median(times), 2), "peak_gib": peak and round(peak / 2**30, 2)}


def peak_bytes(device: torch.device) -> int | None:
    """What PyTorch has reserved on a GPU; on a CPU, the whole process, where the system tells."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def compare_with_plain(learner: trainer.FasterRCNNTrainer, batch: tuple[torch.Tensor, ...]) -> None:
    if learner.meters.steps[1]:
        raise FloatingPointError("a step's loss or gradient was not finite")
    net, losses = learner.faster_rcnn, []
    own = net.runtime
    for runtime in (own, model.engine.Runtime(own.precision, plain=True)):
        net.runtime = runtime
        torch.manual_seed(0)
        with torch.no_grad():
            losses.append(float(learner(*batch).total_loss))
    net.runtime = own
    if not abs(losses[0] - losses[1]) <= MOST_LOSS_DIFFERENCE * losses[1]:
        raise ValueError(f"the total loss is {losses[0]:.4g}, and {losses[1]:.4g} on the plain path")


def require_graphs(net: model.FasterRCNN) -> None:
    for graphs in (net.runtime.graphs.prediction, net.runtime.graphs.training):
        if graphs.given_up:
            raise ValueError(f"{graphs.work} ran without them, since {graphs.given_up}")


def versions() -> dict[str, str | None]:
    found: dict[str, str | None] = {"python": platform.python_version(), "system": platform.platform()}
    for name in PACKAGES:
        found[name] = next((package.version for package in metadata.distributions(name=name)), None)
    cudnn = torch.backends.cudnn.version() if torch.cuda.is_available() else None
    return found | {"cuda": torch.version.cuda, "rocm": torch.version.hip, "cudnn": cudnn and str(cudnn)}


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        threads = utils.counted(torch.get_num_threads(), "thread")
        return f"{platform.machine()} CPU, {torch.backends.cpu.get_cpu_capability()}, {threads}"
    gpu = torch.cuda.get_device_properties(device)
    return f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.1f} GiB"


def describe(report: dict[str, Any]) -> str:
    lines = [", ".join(f"{name} {version}" for name, version in report["versions"].items() if version)]
    lines += [report["device"], f"runs {report['paths'] or 'nowhere'}", ""]
    width = max(len(check["name"]) for check in report["checks"])
    lines += [f"{check['name']:{width}}  {check['problem'] or 'ok'}" for check in report["checks"]]
    lines += ["", "VGG16 with random weights, on one image of {1}x{0}:".format(*report["image"])]
    for work in filter(report.get, ("prediction", "step")):
        peak = report[work]["peak_gib"]
        lines.append(f"{work}: {report[work]['ms']:,.1f} ms" + (f", at most {peak} GiB" if peak else ""))
    return "\n".join(lines)
