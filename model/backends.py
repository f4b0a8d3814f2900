"""Which implementation of `ops` a tensor gets: Triton's kernels, torchvision's operators or ONNX nodes."""

import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from . import portable_ops


def backend(x: Tensor) -> Any:
    if torch.compiler.is_exporting():
        return import_module(".onnx_ops", __package__)
    return import_module(".kernels", __package__) if uses_kernels(x) else portable_ops


def uses_kernels(x: Tensor) -> bool:
    return x.is_cuda and triton_runs(x.device)


@cache
def triton_runs(device: torch.device) -> bool:
    """Triton may be absent, lack the C compiler that it needs, or not know the GPU."""
    if not (torch.version.cuda and find_spec("triton")):
        return False
    try:
        import_module(".kernels", __package__).max_pool(torch.zeros(1, 16, 2, 2, device=device))
    except Exception as error:
        warnings.warn(f"using torchvision's slower operations, since Triton does not run here: {error}", stacklevel=2)
        return False
    return True
