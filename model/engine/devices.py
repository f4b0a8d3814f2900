"""Which device to run on, and in which type."""

import logging
import re
from functools import cache

import torch

from ..ops import onednn

log = logging.getLogger("frcnn")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, checked; "auto" is the first GPU that this PyTorch can use, else the CPU."""
    if name == "auto":
        return best_device()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise ValueError(f"unknown device {name!r}; choose auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if (device.index or 0) >= count:
            raise ValueError(f"there is no device {device}: PyTorch finds {count} CUDA GPUs here")
        if problem := lack_of_code(device.index or 0):
            raise ValueError(problem)
    return device


def best_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    problems = [lack_of_code(index) for index in range(torch.cuda.device_count())]
    if problems[0] is None:
        return torch.device("cuda")
    device = torch.device("cuda", problems.index(None)) if None in problems else torch.device("cpu")
    log.warning(f"running on {device}: {problems[0]}")
    return device


def lack_of_code(index: int) -> str | None:
    """A GPU runs machine code for its own major version up to its minor one, and PTX for any version up to its own."""
    built = [re.fullmatch(r"(sm|compute)_(\d+)(\d)[af]?", name) for name in torch.cuda.get_arch_list()]
    targets = [(found[1], int(found[2]), int(found[3])) for found in built if found]
    own = torch.cuda.get_device_capability(index)
    usable = any((major, minor) <= own and (kind == "compute" or major == own[0]) for kind, major, minor in targets)
    if usable or not targets:  # ROCm names its targets otherwise
        return None
    return (
        f"PyTorch {torch.__version__} has no code for the {torch.cuda.get_device_name(index)} (sm_{own[0]}{own[1]}); "
        "install a build that has, from https://pytorch.org/get-started"
    )


@cache
def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major = torch.cuda.get_device_capability(device)[0]
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and onednn.supports(torch.bfloat16) and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32  # emulated bf16 is slower than fp32
