"""Faster R-CNN on ResNet-50 with a feature pyramid (Lin et al., 2017), in torchvision's layers and conventions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from . import ops
from .anchors import generate_anchor_base, tile_anchors
from .batch import Sizes, sizes_per_image
from .boxes import area
from .faster_rcnn import FasterRCNN
from .preprocess import Preprocessor
from .pretrained import Pretrained, load_resnet50
from .rpn import RegionProposalNetwork, normal_init
from .samplers import SamplerSpec
from .targets import AnchorTargetCreator, ProposalTargetCreator

CHANNELS, FC_WIDTH = 256, 1024
STRIDES = (4, 8, 16, 32, 64)


class Pyramid(NamedTuple):
    maps: list[Tensor]  # (N, C, H, W), finest first
    cells: list[Tensor]  # (N, 2): how much of each map an image would fill alone


class FrozenNorm(nn.Module):
    """Batch norm with fixed statistics: a scale and a shift, which fold into the convolution before it."""

    scale: Tensor
    shift: Tensor

    def __init__(self, channels: int):
        super().__init__()
        self.register_buffer("scale", torch.ones(channels))
        self.register_buffer("shift", torch.zeros(channels))


def folded(conv: nn.Conv2d, norm: FrozenNorm | None = None) -> Any:
    if norm is None:
        return conv.weight, conv.bias
    return conv.weight * norm.scale[:, None, None, None], norm.shift


def conv_norm(x: Tensor, layers: Any) -> Tensor:
    weight, bias = folded(*layers)
    return F.conv2d(x, weight, bias, layers[0].stride, layers[0].padding)


def conv_norm_relu(x: Tensor, conv: nn.Conv2d, norm: FrozenNorm, **extras: Any) -> Tensor:
    return ops.conv_relu(x, conv, folded=folded(conv, norm), **extras)


class ResNet50FPNExtractor(nn.Module):
    """Images to a `Pyramid` of five maps. The stem, the first stage and all batch norms are frozen."""

    masks_padding = True

    def __init__(self, pretrained: Pretrained = True, v2: bool = False):
        super().__init__()
        self.body = torchvision.models.resnet50(norm_layer=FrozenNorm)
        del self.body.fc
        if pretrained:
            load_resnet50(self.body, pretrained)
        else:
            for name, scale in self.body.named_buffers():
                if name.endswith("bn3.scale"):
                    scale.fill_(0.2)  # with no statistics to normalise by, 16 residual sums would explode
        for layer in (self.body.conv1, self.body.layer1):
            layer.requires_grad_(False)
        self.fpn = torchvision.ops.FeaturePyramidNetwork(
            [256, 512, 1024, 2048], CHANNELS, norm_layer=FrozenNorm if v2 else None
        )

    def forward(self, x: Tensor, sizes: Tensor) -> Pyramid:
        """torchvision's forward pass, with the norms folded and the padding zeroed before each 3x3 convolution."""
        body = self.body
        cells = [(own_canvas(sizes) + stride - 1) // stride for stride in STRIDES]
        x = body.maxpool(conv_norm_relu(x, body.conv1, body.bn1))
        stages, filled = [], cells[0]
        for level, stage in enumerate((body.layer1, body.layer2, body.layer3, body.layer4)):
            for block in stage:
                shortcut = x if block.downsample is None else conv_norm(x, block.downsample)
                x = conv_norm_relu(x, block.conv1, block.bn1, sizes=filled)
                x = conv_norm_relu(x, block.conv2, block.bn2)
                x = conv_norm_relu(x, block.conv3, block.bn3, residual=shortcut)
                filled = cells[level]
            stages.append(x)

        maps: list[Tensor] = []
        for level in reversed(range(4)):
            lateral = conv_norm(stages[level], self.fpn.inner_blocks[level])
            if maps:
                lateral = lateral + F.interpolate(x, scale_factor=2.0).to(lateral.dtype)
            x = ops.zero_padding(lateral, cells[level])
            maps.insert(0, ops.zero_padding(conv_norm(x, self.fpn.layer_blocks[level]), cells[level]))
        return Pyramid([*maps, maps[-1][:, :, ::2, ::2]], cells)


class PyramidRPN(RegionProposalNetwork):
    """The same network on every map. The anchors double in size from each map to the next."""

    def __init__(self, ratios: Sequence[float], anchor_scales: Sequence[float], v2: bool = False):
        counts = {"n_train_pre_nms": 2000, "n_test_pre_nms": 1000, "n_test_post_nms": 1000}
        proposals = {**counts, "min_size": 1e-3, "rank_small_boxes": True}
        super().__init__(CHANNELS, CHANNELS, ratios, anchor_scales, STRIDES[0], proposals)
        self.conv2 = normal_init(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), 0.01) if v2 else None
        # torchvision centres anchors on a cell's corner, and rounds them.
        bases = [generate_anchor_base(stride, ratios, anchor_scales) - stride / 2 for stride in STRIDES]
        self.anchor_base = torch.stack(bases).round()

    def levels(self, x: Pyramid, img_size: Sizes) -> list[tuple[Tensor, Tensor]]:
        canvas = own_canvas(sizes_per_image(img_size, x.maps[0]))
        levels = []
        for features, cells, base in zip(x.maps, x.cells, self.anchor_base, strict=True):
            hidden = ops.conv_relu(features, self.conv1, sizes=cells if self.conv2 else None)
            hidden = ops.conv_relu(hidden, self.conv2) if self.conv2 else hidden
            stride = (canvas // cells)[:, None, None]  # torchvision's: under 64 on the last map, if it was rounded up
            levels.append((hidden, tile_anchors(base, features, cells, stride)))
        return levels


class PyramidRoIHead(nn.Module):
    """RoIAlign on the map that suits each region's size, then two linear layers, or four convolutions and one."""

    def __init__(self, n_class: int, v2: bool = False):
        super().__init__()
        self.n_class = n_class
        self.convs: Any = nn.ModuleList(
            nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False), FrozenNorm(CHANNELS))
            for _ in range(4 if v2 else 0)
        )
        self.classifier = nn.Sequential(nn.Linear(CHANNELS * 7 * 7, FC_WIDTH), nn.ReLU(inplace=True))
        self.classifier.extend([] if v2 else [nn.Linear(FC_WIDTH, FC_WIDTH), nn.ReLU(inplace=True)])
        self.cls_loc = normal_init(nn.Linear(FC_WIDTH, n_class * 4), 0.001)
        self.score = normal_init(nn.Linear(FC_WIDTH, n_class), 0.01)

    def forward(self, x: Pyramid, rois: Tensor, roi_indices: Tensor) -> tuple[Tensor, Tensor]:
        # A region of 224 pixels, ImageNet's size, belongs to the third map.
        level = (2 + torch.log2(area(rois).sqrt() / 224) + 1e-6).floor().nan_to_num().clamp(0, 3)
        in_cells = rois / (STRIDES[0] * 2**level)[:, None]
        hidden = ops.roi_align(x.maps[:4], x.cells[:4], in_cells, roi_indices, level.long(), 7)
        for conv, norm in self.convs:
            hidden = conv_norm_relu(hidden, conv, norm)
        hidden = self.classifier(hidden.flatten(1))
        return self.cls_loc(hidden), self.score(hidden)


class FasterRCNNResNet50FPN(FasterRCNN):
    """torchvision's `fasterrcnn_resnet50_fpn` or, with `v2`, its `fasterrcnn_resnet50_fpn_v2`.

    `anchor_scales` are in units of each map's stride: 8 gives sides of 32 to 512 pixels.
    """

    backbone = "resnet50-fpn"
    size_divisor = 32
    nms_thresh = 0.5
    min_detection_side = 0.01
    max_detections = 100

    def __init__(
        self,
        n_fg_class: int = 20,
        ratios: Sequence[float] = (0.5, 1, 2),
        anchor_scales: Sequence[float] = (8,),
        *,
        pretrained: Pretrained = True,
        v2: bool = False,
        class_names: Sequence[str] | None = None,
        min_size: int = 800,
        max_size: int = 1333,
        precision: str = "auto",
    ):
        super().__init__(
            ResNet50FPNExtractor(pretrained, v2),
            PyramidRPN(ratios, anchor_scales, v2),
            PyramidRoIHead(n_fg_class + 1, v2),
            class_names=class_names,
            preprocessor=Preprocessor(min_size, max_size, "torchvision"),
            precision=precision,
        )
        self.architecture = {"ratios": ratios, "anchor_scales": anchor_scales, "v2": v2}

    def target_creators(self, sampler: SamplerSpec | None = None) -> tuple[AnchorTargetCreator, ProposalTargetCreator]:
        return AnchorTargetCreator(inside_only=False), ProposalTargetCreator(n_sample=512, sampler=sampler)


def own_canvas(sizes: Tensor) -> Tensor:
    """torchvision pads even a lone image to a multiple of 32, and its weights expect that."""
    return (sizes + 31) // 32 * 32
