"""Several processes started by torchrun. With only one, each function here does the obvious nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..options.config import UsageError
from ..show.text import counted


@contextmanager
def process_group(device: torch.device) -> Iterator[torch.device]:
    """Join the processes that torchrun started, if it did, and yield this one's device."""
    several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", "0")) if several else device.index or 0
        processes, gpus = max(index + 1, int(os.environ.get("LOCAL_WORLD_SIZE", "1"))), torch.cuda.device_count()
        if several and processes > gpus:
            raise UsageError(
                f"{processes} processes need a GPU each, and this machine shows {counted(gpus, 'GPU')}; "
                f"start torchrun with --nproc-per-node={gpus}"
            )
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    if several:
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
    yield device
    if several:  # after an error, the others may never arrive, and torchrun ends them
        dist.destroy_process_group()


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def any_process(flag: bool) -> bool:
    """Whether the flag is set in any process. It travels between the hosts, so no GPU waits."""
    if world_size() == 1:
        return flag
    flags = torch.tensor(int(flag))
    dist.all_reduce(flags)
    return bool(flags)


def gather[T](items: list[T]) -> list[T]:
    """Every process's items, in every process."""
    if world_size() == 1:
        return items
    parts: list[list[T]] = [[] for _ in range(world_size())]
    dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def share_weights(net: nn.Module) -> None:
    """Give every process the first one's weights."""
    if world_size() > 1:
        for tensor in net.state_dict().values():
            dist.broadcast(tensor, 0)


class GradientAverager:
    """One fp32 buffer that a step's tensors are stored in, so that a single exchange averages them all."""

    def __init__(self) -> None:
        self._views: list[Tensor] = []

    def store(self, tensors: Sequence[Tensor]) -> None:
        if [view.shape for view in self._views] != [tensor.shape for tensor in tensors]:
            self._flat = tensors[0].new_empty(sum(map(torch.numel, tensors)), dtype=torch.float32)
            parts = zip(self._flat.split([tensor.numel() for tensor in tensors]), tensors, strict=True)
            # Each view keeps its tensor's layout, channels-last or not.
            self._views = [part.as_strided(t.shape, torch.empty_like(t, device="meta").stride()) for part, t in parts]
        torch._foreach_copy_(self._views, list(tensors))

    def average(self) -> list[Tensor]:
        dist.all_reduce(self._flat.div_(world_size()))
        return self._views
