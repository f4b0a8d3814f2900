"""The region proposal network: for every anchor, is there an object, and where exactly? (section 3.1)

It is a small network that slides over the feature map, which is to say a few convolutions. It reads the same map
as the head, so its proposals cost almost nothing: that is the paper's idea.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from . import ops
from .anchors import generate_anchor_base, tile_anchors
from .padding import flatten_rois
from .proposals import ProposalCreator


class RegionProposalNetwork(nn.Module):
    """A 3x3 convolution, then two 1x1 convolutions that give each of a cell's K anchors 2 logits and 4 offsets."""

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

    def forward(
        self, x: Tensor, img_size: ops.Sizes, scale: ops.Scales = 1.0
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """(N, C, H, W) features to offsets, logits, proposals (N * R, 4), their images (N * R,) and anchors.

        `img_size` is one (H, W) or one for each image, and the anchors are (A, 4) or (N, A, 4) accordingly.
        """
        sizes = ops.sizes_per_image(img_size, x)  # (N, 2)
        anchor = tile_anchors(self.anchor_base, x, sizes // self.feat_stride, self.feat_stride)  # (N, A, 4)
        hidden = ops.conv_relu(x, self.conv1)  # (N, C, H, W)
        locs, scores = self.judge_anchors(hidden)  # (N, A, 4), (N, A, 2)
        rois = self.proposal_layer(locs, objectness(scores), anchor, sizes, scale)  # (N, R, 4)
        return locs, scores, *flatten_rois(rois), anchor[0] if ops.is_one_size(img_size) else anchor

    def judge_anchors(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        locs = ops.call(self.loc, hidden)  # (N, K * 4, H, W)
        scores = ops.call(self.score, hidden)  # (N, K * 2, H, W)
        return per_anchor(locs, 4), per_anchor(scores, 2)


def per_anchor(output: Tensor, values: int) -> Tensor:
    """(N, K * values, H, W) to (N, A, values), in the anchors' order."""
    return output.permute(0, 2, 3, 1).reshape(len(output), -1, values).float()


def objectness(scores: Tensor) -> Tensor:
    """(..., 2) logits to the log-odds of an object. It ranks as the softmax does, and cannot saturate."""
    background, foreground = scores.unbind(-1)
    return foreground - background


def normal_init[Layer: (nn.Conv2d, nn.Linear)](layer: Layer, std: float) -> Layer:
    """New layers start from a Gaussian (section 3.1.3)."""
    nn.init.normal_(layer.weight, std=std)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer
