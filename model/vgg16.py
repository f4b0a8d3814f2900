"""The paper's model: VGG16's convolutions as the extractor, and its fully connected layers as the head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from . import ops
from .faster_rcnn import FasterRCNN
from .preprocess import Preprocessor
from .pretrained import Pretrained, load_vgg16
from .rpn import RegionProposalNetwork, normal_init

BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))  # channels; pools lie between
FC_WIDTH = 4096
FROZEN_BLOCKS = 2


class VGG16Extractor(nn.Sequential):
    """Convolutions, each followed by its ReLU, and 2x2 pools. The padding of a batch never reaches an image."""

    masks_padding = True

    def forward(self, x: Tensor, sizes: Tensor | None = None) -> Tensor:
        convs: list[nn.Conv2d] = []
        for layer in self:
            if isinstance(layer, nn.Conv2d):
                convs.append(layer)
            elif isinstance(layer, nn.MaxPool2d):
                x, convs = ops.convs_then_pool(x, convs, sizes), []
                sizes = None if sizes is None else sizes // 2
            elif not isinstance(layer, nn.ReLU):
                raise TypeError(f"VGG16Extractor cannot run a {type(layer).__name__}; use an nn.Sequential")
        for conv in convs:
            x = ops.conv_relu(x, conv, sizes=sizes)
        return x


class VGG16RoIHead(nn.Module):
    """Pool each region to `roi_size` squared, then give it `n_class` logits and a set of offsets for each class."""

    def __init__(self, n_class: int, roi_size: int, spatial_scale: float, classifier: nn.Module):
        super().__init__()
        self.n_class, self.roi_size, self.spatial_scale = n_class, roi_size, spatial_scale
        self.classifier = classifier
        width = [layer for layer in classifier.modules() if isinstance(layer, nn.Linear)][-1].out_features
        self.cls_loc = normal_init(nn.Linear(width, n_class * 4), 0.001)
        self.score = normal_init(nn.Linear(width, n_class), 0.01)

    def forward(self, x: Tensor, rois: Tensor, roi_indices: Tensor) -> tuple[Tensor, Tensor]:
        """(N, C, H, W) features, (R, 4) regions and (R,) images to (R, 4(L + 1)) offsets and (R, L + 1) logits."""
        pooled = ops.roi_pool(x, rois, roi_indices, self.roi_size, self.spatial_scale)
        hidden = self.classifier(pooled.flatten(1))
        return self.cls_loc(hidden), self.score(hidden)


class FasterRCNNVGG16(FasterRCNN):
    """Faster R-CNN on VGG16.

    Args:
        anchor_scales: the anchors' sides, in units of 16 pixels.
        pretrained: True downloads ImageNet weights, a path reads them, and False starts from random ones.
        caffe_pretrain: the weights are Caffe's, and take BGR in 0..255.
    """

    backbone = "vgg16"

    def __init__(
        self,
        n_fg_class: int = 20,
        ratios: Sequence[float] = (0.5, 1, 2),
        anchor_scales: Sequence[float] = (8, 16, 32),
        *,
        pretrained: Pretrained = True,
        use_drop: bool = False,
        caffe_pretrain: bool = False,
        class_names: Sequence[str] | None = None,
        min_size: int = 600,
        max_size: int = 1000,
        precision: str = "auto",
    ):
        extractor, classifier = decom_vgg16(pretrained, use_drop, caffe_pretrain)
        channels = BLOCKS[-1][-1]
        super().__init__(
            extractor,
            RegionProposalNetwork(channels, channels, ratios, anchor_scales, feat_stride=16),
            VGG16RoIHead(n_fg_class + 1, roi_size=7, spatial_scale=1 / 16, classifier=classifier),
            class_names=class_names,
            preprocessor=Preprocessor(min_size, max_size, "caffe" if caffe_pretrain else "imagenet"),
            precision=precision,
        )
        self.architecture = {
            "ratios": ratios,
            "anchor_scales": anchor_scales,
            "use_drop": use_drop,
            "caffe_pretrain": caffe_pretrain,
        }


def decom_vgg16(
    pretrained: Pretrained = True, use_drop: bool = False, caffe_pretrain: bool = False
) -> tuple[VGG16Extractor, nn.Sequential]:
    """VGG16 in two parts: the extractor, through relu5_3, and the classifier, fc6 and fc7."""
    with torch.device("meta" if pretrained else torch.get_default_device()):  # drawing 134M numbers takes a second
        extractor, channels = VGG16Extractor(), 3
        for block, widths in enumerate(BLOCKS):
            extractor.extend([nn.MaxPool2d(2)] if block else [])
            for width in widths:
                conv = normal_init(nn.Conv2d(channels, width, 3, padding=1), (2 / (9 * width)) ** 0.5)
                extractor.extend([conv.requires_grad_(block >= FROZEN_BLOCKS), nn.ReLU(inplace=True)])
                channels = width
        classifier = nn.Sequential()
        for inputs in (channels * 7 * 7, FC_WIDTH):
            classifier.extend([ops.Linear(inputs, FC_WIDTH), nn.ReLU(inplace=True), *[nn.Dropout()] * use_drop])
    if pretrained:
        load_vgg16(extractor, classifier, pretrained, caffe_pretrain)
    return extractor, classifier
