"""CUDA graphs: record a function's kernels once, then launch them all with one call."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import backends

MAX_SHAPES = 128  # bounds the memory held, however many image sizes come by
Function = Callable[..., Sequence[Tensor]]


class Recording(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Tensor]
    outputs: Sequence[Tensor]


class Graphs:
    """One graph for each shape of input that recurs. They share a memory pool, so outputs are copied out at once."""

    def __init__(self) -> None:
        self.enabled = True
        self.clear()

    def clear(self) -> None:
        self._recordings: dict[Hashable, Recording | None] = {}
        self._pool: Any = None

    def run(self, function: Function, settings: Hashable, *inputs: Tensor) -> Sequence[Tensor]:
        """`function(*inputs)`, which must depend on nothing but `settings` and tensors that stay where they are."""
        if not (self.enabled and can_record(inputs[0])):
            return function(*inputs)
        key = (settings, tuple((x.shape, x.dtype) for x in inputs))
        if key not in self._recordings:
            if len(self._recordings) >= MAX_SHAPES:
                self.clear()
            # The first call is a real one. It is also the warm-up that compiles kernels and picks algorithms.
            self._recordings[key] = None
            return function(*inputs)

        recording = self._recordings[key]
        if recording is None:
            try:
                recording = self._recordings[key] = self._record(function, [x.clone() for x in inputs])
            except RuntimeError as error:
                warnings.warn(f"running without CUDA graphs, since recording one failed: {error}", stacklevel=2)
                self.enabled = False
                self.clear()
                return function(*inputs)
        for static, x in zip(recording.inputs, inputs, strict=True):
            static.copy_(x)
        recording.replay()
        return [output.clone() for output in recording.outputs]

    def _record(self, function: Function, inputs: list[Tensor]) -> Recording:
        """Recording runs nothing, so weights, meters and random state stay as they are."""
        device = inputs[0].device
        with torch.cuda.device(device):
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # the pool cannot use what the warm-up left cached
            if self._pool is None:  # blocks are reused only within one stream, so the pool has its own
                self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            random_state = generator.clone_state()
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.stream(self._stream):
                    # Thread-local, because other threads may be using the GPU meanwhile.
                    graph.capture_begin(self._pool, capture_error_mode="thread_local")
                    try:
                        outputs = function(*inputs)
                    finally:
                        graph.capture_end()
            except RuntimeError:
                generator.graphsafe_set_state(random_state)  # a failed capture can leave it in recording mode
                raise
        return Recording(graph.replay, inputs, outputs)


def can_record(x: Tensor) -> bool:
    return x.is_cuda and backends.uses_kernels(x)  # torchvision's NMS waits for the host


def fingerprint(*objects: Any) -> Hashable:
    """The objects' types and plain public attributes, and those of the plain objects that they hold."""
    return tuple(
        (type(item), *(plain(value) for name, value in vars(item).items() if name[0] != "_" and name not in UNSEEN))
        for item in objects
    )


UNSEEN = ("training", "runtime")  # the recorded functions set the mode themselves


def plain(value: Any) -> Hashable:
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    if isinstance(value, Tensor):
        return value.data_ptr()
    return fingerprint(value) if hasattr(value, "__dict__") and not callable(value) else id(value)
