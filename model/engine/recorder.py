"""Recording CUDA graphs: the only code that calls PyTorch's interface to them."""

from collections.abc import Callable
from typing import Protocol

import torch

Replay = Callable[[], None]


class Recorder(Protocol):
    """Its graphs share one pool of memory, which lasts until the last of them is gone."""

    def record(self, function: Callable[[], None]) -> Replay:
        """Runs no kernel, so weights, meters and random state stay as they are."""


class CudaRecorder:
    def __init__(self, device: torch.device):
        self._device = device
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)  # blocks are reused only within one stream

    def record(self, function: Callable[[], None]) -> Replay:
        with torch.cuda.device(self._device):
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # the pool cannot use what the warm-up left cached, nor free it while recording
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            random_state = generator.clone_state()
            graph = torch.cuda.CUDAGraph()
            try:
                with torch.cuda.stream(self._stream):
                    # Thread-local, because other threads may be using the GPU meanwhile.
                    graph.capture_begin(self._pool, capture_error_mode="thread_local")
                    try:
                        function()
                    finally:
                        graph.capture_end()
            except Exception:
                generator.graphsafe_set_state(random_state)  # a failed capture can leave it in recording mode
                raise
        return graph.replay


RECORDERS: dict[str, Callable[[torch.device], Recorder]] = {"cuda": CudaRecorder}  # by type of device
