"""The region proposal network: for every anchor, is there an object, and where exactly?"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from . import ops
from .anchors import generate_anchor_base, tile_anchors
from .batch import Scales, Sizes, sizes_per_image
from .boxes import is_real
from .proposals import ProposalCreator

Layer = TypeVar("Layer", nn.Conv2d, nn.Linear)


class RegionProposalNetwork(nn.Module):
    """A 3x3 convolution, then two 1x1 convolutions that give each anchor 2 logits and 4 offsets."""

    anchor_base: Tensor

    def __init__(
        self,
        in_channels: int = 512,
        mid_channels: int = 512,
        ratios: Sequence[float] = (0.5, 1, 2),
        anchor_scales: Sequence[float] = (8, 16, 32),
        feat_stride: int = 16,
        proposal_creator_params: Mapping[str, Any] | None = None,
    ):
        super().__init__()
        self.feat_stride = feat_stride
        self.register_buffer("anchor_base", generate_anchor_base(16, ratios, anchor_scales), persistent=False)
        self.proposal_layer = ProposalCreator(**proposal_creator_params or {})
        n_anchor = len(ratios) * len(anchor_scales)
        self.conv1 = normal_init(nn.Conv2d(in_channels, mid_channels, 3, padding=1), 0.01)
        self.score = normal_init(nn.Conv2d(mid_channels, n_anchor * 2, 1), 0.01)
        self.loc = normal_init(nn.Conv2d(mid_channels, n_anchor * 4, 1), 0.01)

    def forward(self, x: Any, img_size: Sizes, scale: Scales = 1.0) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Features to offsets (N, A, 4), logits (N, A, 2), proposals (N * R, 4), their images (N * R,) and anchors.

        The anchors are (A, 4) for one `img_size`, and (N, A, 4) for one size per image. Image -1 marks padding.
        """
        hidden, anchors = zip(*self.levels(x, img_size), strict=True)
        locs = torch.cat([per_anchor(self.loc(level), 4) for level in hidden], 1).float()
        scores = torch.cat([per_anchor(self.score(level), 2) for level in hidden], 1).float()
        anchor = torch.cat(anchors, 1)

        objectness = scores[..., 1] - scores[..., 0]  # ranks as the softmax does, and cannot saturate
        rois = self.proposal_layer(locs, objectness, anchor, img_size, scale, [level.shape[1] for level in anchors])
        one_size = img_size.dim() == 1 if isinstance(img_size, Tensor) else np.ndim(img_size) == 1
        return locs, scores, *flatten_rois(rois), anchor[0] if one_size else anchor

    def levels(self, x: Any, img_size: Sizes) -> list[tuple[Tensor, Tensor]]:
        """The hidden layer and the anchors of each feature map: here, of the only one."""
        cells = sizes_per_image(img_size, x) // self.feat_stride
        return [(ops.conv_relu(x, self.conv1), tile_anchors(self.anchor_base, x, cells, self.feat_stride))]


def per_anchor(output: Tensor, values: int) -> Tensor:
    """(N, anchors x values, H, W) to (N, A, values), in the anchors' order."""
    return output.permute(0, 2, 3, 1).reshape(len(output), -1, values)


def flatten_rois(rois: Tensor) -> tuple[Tensor, Tensor]:
    """(N, R, 4) boxes to the (N * R, 4) boxes and (N * R,) image indices that a head takes."""
    image = torch.arange(len(rois), device=rois.device)[:, None]
    return rois.flatten(0, 1), torch.where(is_real(rois), image, -1).flatten()


def normal_init(layer: Layer, std: float) -> Layer:
    nn.init.normal_(layer.weight, std=std)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer
