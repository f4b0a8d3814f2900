"""Noticing every write to a tensor, by whatever route, at no cost.

A tensor's version counter misses `.data`, fused optimisers and kernels that take an address. But PyTorch can mark
memory as copy-on-write, and takes the mark off whenever anything asks for a writable pointer. With no second owner
left, nothing is ever copied: the mark is only a seal.
"""

import itertools
import threading
import weakref
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

OWN_USES = 2  # of a storage: by its tensor, and by its Python object

_torch: Any = torch._C
_numbers = itertools.count()
_lock = threading.Lock()
# Shared by all models, since they may share layers: sealing must not hide a write from the others.
_editions: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()


def edition(tensor: Tensor) -> Hashable:
    """Equal to an earlier result only if the tensor's values are the same as they were then."""
    storage = tensor.untyped_storage()
    number = _editions.get(storage)
    if number is None or not (is_ordinary(tensor) and _torch._is_cow_tensor(tensor)):
        number = start_edition(tensor)
    # The version rises as a write ends, which catches one that another thread had under way.
    version = 0 if tensor.is_inference() else tensor._version
    return number, version, tensor.storage_offset(), tensor.shape, tensor.stride()


def note_write(tensor: Tensor) -> None:
    """A replayed CUDA graph writes to bare addresses, so its caller has to say so."""
    _editions.pop(tensor.untyped_storage(), None)


def start_edition(tensor: Tensor) -> int:
    storage = tensor.untyped_storage()
    with _lock:
        number = _editions[storage] = next(_numbers)
        if is_ordinary(tensor) and not _torch._is_cow_tensor(tensor) and not may_be_lent_to_numpy(storage):
            with suppress(RuntimeError):  # shared or mapped memory cannot be sealed, and counts as always changing
                torch._lazy_clone(tensor.detach())
    return number


def is_ordinary(tensor: Tensor) -> bool:
    """A subclass may keep its values anywhere."""
    return type(tensor) in (Tensor, torch.nn.Parameter)


def may_be_lent_to_numpy(storage: torch.UntypedStorage) -> bool:
    """An array keeps its pointer. Making one fixes the storage's size, and it counts as a user while it lives."""
    return not storage.resizable() and _torch._storage_Use_Count(storage._cdata) > OWN_USES
