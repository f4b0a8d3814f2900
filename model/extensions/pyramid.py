"""The feature pyramid (Lin et al., 2017), and the RPN and the head that read it, in torchvision's conventions.

One map at stride 16 is too coarse for small objects. A pyramid has several, and the coarse ones, which know more, lend
their features to the fine ones.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..anchors import generate_anchor_base, tile_anchors
from ..boxes import area
from ..padding import flatten_rois, is_real, pad_rows, round_up, take
from ..proposals import ProposalCreator
from ..rpn import RegionProposalNetwork, normal_init, objectness

SIZE_DIVISOR = 32  # torchvision pads even a lone image to a multiple of this, and its weights expect that


class Design(NamedTuple):
    """What sets one pyramid model's cost apart from another's."""

    strides: tuple[int, ...]  # the body gives a map at each but the last
    channels: int
    fc_width: int
    bin_samples: int  # along each side of a RoIAlign bin
    proposal_counts: tuple[int, int, int, int]  # before and after NMS: in training, then in prediction
    head_samples: int


class Pyramid(NamedTuple):
    maps: list[Tensor]  # (N, C, H, W), finest first
    cells: list[Tensor]  # (N, 2): how much of each map an image would fill alone


class PyramidExtractor(nn.Module):
    """Images to a `Pyramid`, through a `body` that gives maps of so many `channels`, finest first."""

    masks_padding = True

    def __init__(self, body: nn.Module, channels: Sequence[int], design: Design, with_norms: bool = False):
        super().__init__()
        self.strides = design.strides
        self.body = body
        self.fpn = TopDownPath(channels, design.channels, with_norms)

    def forward(self, x: Tensor, sizes: Tensor | None = None) -> Pyramid:
        filled = round_up(ops.sizes_per_image(x.shape[2:] if sizes is None else sizes, x), SIZE_DIVISOR)
        cells = [round_up(filled, stride) // stride for stride in self.strides]
        maps = self.fpn(ops.call(self.body, x, filled), cells)
        return Pyramid([*maps, maps[-1][:, :, ::2, ::2]], cells)


class TopDownPath(nn.Module):
    def __init__(self, channels: Sequence[int], width: int, with_norms: bool):
        super().__init__()
        self.inner_blocks = nn.ModuleList(projection(inputs, width, 1, with_norms) for inputs in channels)
        self.layer_blocks = nn.ModuleList(projection(width, width, 3, with_norms) for _ in channels)

    def forward(self, stages: Sequence[Tensor], cells: Sequence[Tensor]) -> list[Tensor]:
        maps: list[Tensor] = []
        merged = None
        for level in reversed(range(len(stages))):
            lateral = self.inner_blocks[level](stages[level])
            if merged is None:
                merged = ops.masked(lateral, cells[level])
            else:
                merged = ops.zero_padding(
                    F.interpolate(merged, scale_factor=2.0).to(lateral.dtype).add_(lateral), cells[level]
                )
            maps.insert(0, ops.call(self.layer_blocks[level], merged, cells[level]))
        return maps


def projection(inputs: int, outputs: int, side: int, with_norm: bool) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=not with_norm)
    nn.init.kaiming_uniform_(conv.weight, a=1)
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    return ops.Sequential(conv, ops.FrozenNorm(outputs)) if with_norm else ops.Sequential(conv)


class PyramidRPN(RegionProposalNetwork):
    """The same network on every map. The anchors double in size from each map to the next."""

    def __init__(
        self, design: Design, ratios: Sequence[float], anchor_scales: Sequence[float], two_convs: bool = False
    ):
        width = design.channels
        super().__init__(width, width, ratios, anchor_scales, design.strides[0])
        self.proposal_layer = PyramidProposalCreator(0.7, *design.proposal_counts, min_size=1e-3)
        self.conv2 = normal_init(nn.Conv2d(width, width, 3, padding=1), 0.01) if two_convs else None
        self.anchor_base = pyramid_anchors(design.strides, ratios, anchor_scales)

    def forward(
        self, x: Any, img_size: ops.Sizes, scale: ops.Scales = 1.0
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        sizes = ops.sizes_per_image(img_size, x.maps[0])
        levels = []
        for features, cells, base in zip(x.maps, x.cells, self.anchor_base, strict=True):
            hidden = ops.conv_relu(features, self.conv1, cells if self.conv2 else None)
            hidden = ops.conv_relu(hidden, self.conv2) if self.conv2 else hidden
            stride = round_up(sizes, SIZE_DIVISOR) // cells  # torchvision's: under 64 where the last map was rounded up
            levels.append((*self.judge_anchors(hidden), tile_anchors(base, features, cells, stride[:, None, None])))
        locs, scores, anchor = (torch.cat(parts, 1) for parts in zip(*levels, strict=True))
        lengths = [level_anchor.shape[1] for _, _, level_anchor in levels]
        rois = self.proposal_layer(locs, objectness(scores), anchor, sizes, scale, lengths)
        return locs, scores, *flatten_rois(rois), anchor[0] if ops.is_one_size(img_size) else anchor


def pyramid_anchors(strides: Sequence[int], ratios: Sequence[float], anchor_scales: Sequence[float]) -> Tensor:
    """(maps, K, 4): the first cell's on each map. torchvision centres anchors on a cell's corner, and rounds them."""
    return torch.stack([generate_anchor_base(stride, ratios, anchor_scales) - stride / 2 for stride in strides]).round()


class PyramidProposalCreator(ProposalCreator):
    """Each map is thinned on its own, with the counts before NMS for itself alone. Then the best of all are kept."""

    def forward(
        self,
        loc: Tensor,
        score: Tensor,
        anchor: Tensor,
        img_size: ops.Sizes,
        scale: ops.Scales = 1.0,
        level_lengths: Sequence[int] | None = None,
    ) -> Tensor:
        if level_lengths is None:
            return super().forward(loc, score, anchor, img_size, scale)
        n_pre_nms, n_post_nms = self.counts()
        roi = self.moved_anchors(loc, anchor, img_size, scale)
        score = torch.where(is_real(anchor), score.detach(), -torch.inf)  # as in torchvision, small boxes use up places

        levels = zip(roi.split_with_sizes(level_lengths, 1), score.split_with_sizes(level_lengths, 1), strict=True)
        best = [ops.top_boxes(*level, n_pre_nms) for level in levels]
        longest = max(scores.shape[1] for _, scores in best)
        roi = torch.stack([pad_rows(boxes, longest) for boxes, _ in best], 1).flatten(0, 1)  # (N * maps, longest, 4)
        score = torch.stack([pad_rows(scores, longest) for _, scores in best], 1).flatten(0, 1)
        keep = ops.nms(roi, is_real(roi), self.nms_thresh, min(n_post_nms, longest))
        roi, score = take(roi, keep).view(len(loc), -1, 4), take(score, keep, -torch.inf).view(len(loc), -1)
        return ops.top_boxes(roi, score, n_post_nms)[0]


class PyramidRoIHead(nn.Module):
    """RoIAlign on the map that suits each region's size, then two linear layers, or four convolutions and one."""

    def __init__(self, n_class: int, design: Design, with_convs: bool = False):
        super().__init__()
        self.n_class, self.finest_stride, self.bin_samples = n_class, design.strides[0], design.bin_samples
        channels, width = design.channels, design.fc_width
        self.convs = nn.Sequential()
        for _ in range(4 if with_convs else 0):
            conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
            self.convs.append(ops.Sequential(conv, ops.FrozenNorm(channels), nn.ReLU()))
        self.classifier = ops.Sequential(nn.Linear(channels * 7 * 7, width), nn.ReLU())
        self.classifier.extend([] if with_convs else [nn.Linear(width, width), nn.ReLU()])
        self.cls_loc = normal_init(nn.Linear(width, n_class * 4), 0.001)
        self.score = normal_init(nn.Linear(width, n_class), 0.01)

    def forward(self, x: Pyramid, rois: Tensor, roi_indices: Tensor) -> tuple[Tensor, Tensor]:
        maps, cells = x.maps[:-1], x.cells[:-1]  # the coarsest is for the RPN alone
        # A region of 224 pixels, ImageNet's size, belongs to the map at stride 16.
        level = math.log2(16 / self.finest_stride) + torch.log2(area(rois).sqrt() / 224)
        level = (level + 1e-6).floor().nan_to_num().clamp(0, len(maps) - 1)
        in_cells = rois / (self.finest_stride * 2**level)[:, None]
        pooled = ops.roi_align(maps, cells, in_cells, roi_indices, level.long(), 7, self.bin_samples)
        hidden = ops.call(self.classifier, self.convs(pooled).flatten(1))
        return ops.call(self.cls_loc, hidden), ops.call(self.score, hidden)
