"""Reading a weights file without running any code that it holds."""

import argparse
import os
import pathlib
import pickle
import re
import warnings
from typing import Any

import numpy as np
import safetensors.torch
import torch

from .unzipped import is_unzipped, read_unzipped

# Plain values that training scripts store beside their weights. NumPy's numbers changed their module in NumPy 2.
HARMLESS: list[Any] = [
    *((np.float64(0).__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(np.dtype, np.dtypes.Float64DType, np.dtypes.Float32DType, np.dtypes.Int64DType),
    argparse.Namespace,
    *(
        (getattr(pathlib, f"Pure{name}"), f"{module}.{name}")  # a pure path opens on any system
        for name in ("PosixPath", "WindowsPath")
        for module in ("pathlib", "pathlib._local")
    ),
]
HARMLESS_NAMES = {kind[1] if isinstance(kind, tuple) else f"{kind.__module__}.{kind.__name__}" for kind in HARMLESS}


class CheckpointError(ValueError):
    """A weights file cannot be used; the message names it and the cause."""


def read_tensors(path: str | os.PathLike[str]) -> dict[str, Any]:
    path = pathlib.Path(path)
    if not path.is_file():
        raise CheckpointError(f"{path}: no such file")
    try:
        with torch.serialization.safe_globals(HARMLESS), warnings.catch_warnings(action="ignore"):
            if path.suffix == ".safetensors":
                # Copied, because the file is mapped, and its owner may overwrite it.
                content = {name: value.clone() for name, value in safetensors.torch.load_file(path).items()}
            elif is_unzipped(path):
                content = read_unzipped(path, skipped=HARMLESS_NAMES)
            else:
                content = torch.load(path, map_location="cpu", weights_only=True)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # damaged bytes surface as almost any exception
        if isinstance(error, pickle.UnpicklingError) and (name := re.search(r"GLOBAL (\S+)", str(error))):
            raise CheckpointError(f"{path}: refused, since loading this pickle would run code ({name[1]})") from None
        raise CheckpointError(f"{path}: the file is cut off, damaged or not a PyTorch checkpoint") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path}: holds a {type(content).__name__}, not a checkpoint or a state dict")
    return content
