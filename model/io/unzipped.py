"""The files that PyTorch wrote before 1.6, such as simple-faster-rcnn-pytorch's. `torch.load` would run their code.

One is five pickles, of which the fourth is the content and the fifth lists the storages. Each storage's length and
bytes follow. Unpickling makes only containers and descriptions here; the tensors are built afterwards.
"""

import pickle
from collections import OrderedDict
from collections.abc import Container
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch

MAGIC = torch.serialization.MAGIC_NUMBER.to_bytes(10, "little")
DTYPES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


class Stored(NamedTuple):
    """Where a tensor's numbers lie."""

    key: str
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], skipped: Container[str]):
        super().__init__(file, encoding="latin1")  # Python 2's strings may hold any bytes
        self.skipped = skipped
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Each function is made anew, since a pickle can set attributes on whatever it is given."""
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return OrderedDict
            case "torch.Size":
                return tuple
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda storage, offset, shape, stride, *_: Stored(storage[0], storage[1] + offset, shape, stride)
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
            case _ if module in ("torch", "torch.cuda") and name.removesuffix("Storage") in DTYPES:
                return name.removesuffix("Storage")
            case full if full in self.skipped or full == "_codecs.encode":
                return type("Skipped", (), {"__init__": lambda *_: None, "__setstate__": lambda *_: None})
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name}")

    def persistent_load(self, storage: Any) -> tuple[str, int]:
        _, kind, key, _, _, view = storage
        self.dtypes[key] = DTYPES[kind]
        return key, view[1] if view else 0


def is_unzipped(path: Path) -> bool:
    with open(path, "rb") as file:
        return MAGIC in file.read(32)


def read_unzipped(path: Path, skipped: Container[str]) -> Any:
    """Values of the classes named in `skipped` become empty placeholders, and any other class is refused."""
    with open(path, "rb") as file:
        readers = [Unpickler(file, skipped) for _ in range(5)]
        *_, content, keys = [reader.load() for reader in readers]
        dtypes, file_size = readers[3].dtypes, path.stat().st_size
        storages = {key: read_storage(file, dtypes[key], file_size) for key in keys}
    return with_tensors(content, storages)


def read_storage(file: BufferedReader, dtype: torch.dtype, file_size: int) -> torch.Tensor:
    count = int.from_bytes(file.read(8), "little")
    size = count * dtype.itemsize
    if file.tell() + size > file_size:
        raise EOFError
    storage = torch.empty(count, dtype=dtype)
    if file.readinto(storage.view(torch.uint8).numpy().data) != size:
        raise EOFError
    return storage


def with_tensors(value: Any, storages: dict[str, torch.Tensor]) -> Any:
    match value:
        case Stored(key, offset, shape, stride):
            return storages[key].as_strided(shape, stride, offset)
        case dict():
            return {name: with_tensors(item, storages) for name, item in value.items()}
        case list() | tuple():
            return type(value)(with_tensors(item, storages) for item in value)
    return value
