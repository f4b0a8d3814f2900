"""What the engine needs of a model, and the part of a model that is about running it."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor, nn

from .. import ops
from .runtime import Runtime, canvas_size

GPU_CANVAS_STEP = 32


class Preparer(Protocol):
    """See `Preprocessor`."""

    min_size: int
    max_size: int

    @property
    def antialias(self) -> bool: ...

    def __call__(
        self,
        images: Sequence[Tensor],
        sizes: Sequence[Sequence[int]] | None = None,
        canvas: Sequence[int] | None = None,
        device: torch.device | None = None,
    ) -> Tensor: ...

    def resized_size(self, size: Sequence[int]) -> tuple[int, int]: ...

    def resized_sizes(self, sizes: Tensor) -> Tensor: ...

    def whole_pixels(self, sizes: Tensor) -> Tensor: ...

    def normalise(self, x: Tensor) -> Tensor: ...

    def set_sizes(self, min_size: int | None = None, max_size: int | None = None) -> None: ...


class Network(nn.Module):
    size_divisor: ClassVar[int] = 1  # images are padded to a multiple of this
    needs_for_graphs: ClassVar[tuple[str, ...]] = ("nms",)  # its operations whose portable forms wait for the host
    backbone_prefix: ClassVar[str] = "extractor."  # of the parameters that may learn at a rate of their own
    tile: int | None = None  # the side of the squares in which images are predicted at full resolution
    extractor: nn.Module
    preprocessor: Preparer
    score_thresh: float
    nms_thresh: float
    max_detections: int | None

    def __init__(self, precision: str):
        super().__init__()
        self.runtime = Runtime(precision)

    @property
    def n_class(self) -> int:
        raise NotImplementedError

    def detect(self, x: Tensor, sizes: Tensor, original_sizes: Tensor, score_thresh: float) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def stored_parameters(self) -> list[tuple[str, Tensor]]:
        """Under the names that files know them by."""
        return [(uncompiled(name), parameter) for name, parameter in self.named_parameters()]

    def running(self) -> AbstractContextManager[None]:
        """Inside it, the parts run in the model's precision, on the fast paths."""
        return self.runtime.running(self.device)

    def canvas_size(self, size: Sequence[int]) -> tuple[int, int]:
        """The (H, W) to which an image of `size` is padded."""
        return canvas_size(size, self._canvas_step)

    def pad(self, x: Tensor) -> Tensor:
        return self.runtime.pad(x, self._canvas_step)

    @property
    def _canvas_step(self) -> int:
        """A GPU gets few sizes, since each costs a CUDA graph, unless the padding would change the features."""
        coarse = self.device.type != "cpu" and getattr(self.extractor, "masks_padding", False)
        return math.lcm(self.size_divisor, GPU_CANVAS_STEP) if coarse else self.size_divisor

    def can_record(self) -> bool:
        return self.runtime.can_record(self.device, self.needs_for_graphs) and not ops.is_hooked(self)

    def describe_paths(self) -> str:
        """Where and how the model runs, as "on cpu in fp32, with ..."."""
        return self.runtime.describe(self.device, self.can_record())

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        with self.runtime.lock:  # another thread's prediction sees the old weights or the new, never a mixture
            return super().load_state_dict(state_dict, strict, assign)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `cuda`, `half` and their kin all come here."""
        with self.runtime.lock:
            before = self.device
            if (dtype := fn(torch.empty(0, dtype=torch.float32, device=before)).dtype) != torch.float32:
                raise ValueError(f'parameters stay float32, not {dtype}: set net.runtime.precision to "fp16" or "bf16"')
            super()._apply(fn, recurse)
            if self.device != before:
                self.runtime.reset()
        return self


def uncompiled(name: str) -> str:
    """A parameter's name as it would be without `torch.compile`."""
    return name.replace("_orig_mod.", "")
