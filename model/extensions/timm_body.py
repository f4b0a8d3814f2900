"""One of timm's networks as a pyramid's body."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from .. import io
from ..preprocess import IMAGENET_MEAN, IMAGENET_STD

TRIAL_SIZE = (96, 160)


class TimmBody(nn.Module):
    """Images to a map at each of `strides`. Its norms keep their statistics, since a batch may be one image."""

    gain: Tensor
    offset: Tensor

    def __init__(self, name: str, strides: Sequence[int], pretrained: io.Pretrained):
        super().__init__()
        self.features = io.timm_features(name, pretrained).eval()
        info, config = self.features.feature_info, self.features.pretrained_cfg
        last_at = {stride: index for index, stride in enumerate(info.reduction())}
        if not last_at.keys() >= set(strides):
            raise ValueError(f"timm/{name} has maps at strides {list(last_at)}, and the pyramid needs {list(strides)}")
        self.picked = [last_at[stride] for stride in strides]
        self.channels = [info.channels()[index] for index in self.picked]
        early = [info.module_name()[index] for stride, index in last_at.items() if stride < strides[0]]
        self.early_layers = parameters_through(self, [f"features.{module}" for module in early])

        # From our normalisation to the one that its weights learned with.
        mean, std = (torch.tensor(config[key])[:, None, None] * 255 for key in ("mean", "std"))
        self.register_buffer("gain", torch.tensor(IMAGENET_STD)[:, None, None] / std)
        self.register_buffer("offset", (torch.tensor(IMAGENET_MEAN)[:, None, None] - mean) / std)
        if not self._halves_exactly(strides):
            raise ValueError(
                f"timm/{name} does not give channels-first maps for any image size; choose another network"
            )

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = self.features(torch.addcmul(self.offset, x, self.gain))
        return [maps[index] for index in self.picked]

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    @torch.no_grad()
    def _halves_exactly(self, strides: Sequence[int]) -> bool:
        height, width = TRIAL_SIZE
        try:
            shapes = [tuple(features.shape[1:]) for features in self(torch.zeros(1, 3, height, width))]
        except (AssertionError, RuntimeError):  # how a network of one fixed size refuses another
            return False
        return shapes == [(c, height // s, width // s) for c, s in zip(self.channels, strides, strict=True)]


def parameters_through(net: nn.Module, modules: Sequence[str]) -> list[str]:
    """The names of the parameters up to the end of the last of `modules`. timm may spell a path's dots as `_`."""
    names = [name for name, _ in net.named_parameters()]
    prefixes = tuple(f"{module}.".replace(".", "_") for module in modules)
    inside = [index for index, name in enumerate(names) if name.replace(".", "_").startswith(prefixes)]
    return names[: max(inside, default=-1) + 1]
