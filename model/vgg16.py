"""The paper's model: VGG16, cut in two (section 3.2, and Fast R-CNN, section 2.2).

Its convolutions become the extractor, which runs once on the whole image. Its fully connected layers become the
head, which runs on every region. RoI pooling joins them: whatever a region's size, it hands fc6 the 7x7 cells
that fc6 knows from ImageNet.
"""

from collections.abc import Sequence

from torch import Tensor, nn

from . import io, ops
from .faster_rcnn import FasterRCNN
from .preprocess import Preprocessor
from .rpn import RegionProposalNetwork, normal_init

BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))  # channels; pools lie between
FC_WIDTH = 4096
EARLY_LAYERS = 10  # through pool2


class FasterRCNNVGG16(FasterRCNN):
    """Faster R-CNN on VGG16.

    Args:
        anchor_scales: the anchors' sides, in units of 16 pixels.
        pretrained: True downloads ImageNet weights, a path reads them, and False starts from random ones.
        caffe_pretrain: the weights are Caffe's, and take BGR in 0..255.
        min_size, max_size: see `Preprocessor`.
    """

    backbone = "vgg16"
    early_layers = tuple(f"extractor.{index}." for index in range(EARLY_LAYERS))

    def __init__(
        self,
        n_fg_class: int = 20,
        ratios: Sequence[float] = (0.5, 1, 2),
        anchor_scales: Sequence[float] = (8, 16, 32),
        *,
        pretrained: io.Pretrained = True,
        use_drop: bool = False,
        caffe_pretrain: bool = False,
        class_names: Sequence[str] | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        precision: str = "auto",
    ):
        extractor, classifier = decom_vgg16(pretrained, use_drop, caffe_pretrain)
        channels = BLOCKS[-1][-1]
        super().__init__(
            extractor,
            RegionProposalNetwork(channels, channels, ratios, anchor_scales, feat_stride=16),
            VGG16RoIHead(n_fg_class + 1, roi_size=7, spatial_scale=1 / 16, classifier=classifier),
            class_names=class_names,
            preprocessor=Preprocessor(600, 1000, "caffe" if caffe_pretrain else "imagenet"),
            precision=precision,
        )
        self.preprocessor.set_sizes(min_size, max_size)
        self.built_with(ratios=ratios, anchor_scales=anchor_scales, use_drop=use_drop, caffe_pretrain=caffe_pretrain)


class VGG16RoIHead(nn.Module):
    """Pool each region to `roi_size` squared, then give it `n_class` logits and a set of offsets for each class."""

    def __init__(self, n_class: int, roi_size: int, spatial_scale: float, classifier: nn.Module):
        super().__init__()
        self.n_class = n_class
        self.roi_size = roi_size
        self.spatial_scale = spatial_scale
        self.classifier = classifier
        linear_layers = [layer for layer in classifier.modules() if isinstance(layer, nn.Linear)]
        width = linear_layers[-1].out_features
        self.cls_loc = normal_init(nn.Linear(width, n_class * 4), 0.001)
        self.score = normal_init(nn.Linear(width, n_class), 0.01)

    def forward(self, x: Tensor, rois: Tensor, roi_indices: Tensor) -> tuple[Tensor, Tensor]:
        """(N, C, H, W) features, (R, 4) regions and (R,) images to (R, 4(L + 1)) offsets and (R, L + 1) logits."""
        pooled = ops.roi_pool(x, rois, roi_indices, self.roi_size, self.spatial_scale)  # (R, C, 7, 7)
        hidden = ops.call(self.classifier, pooled.flatten(1))  # (R, 4096)
        return ops.call(self.cls_loc, hidden), ops.call(self.score, hidden)


def decom_vgg16(
    pretrained: io.Pretrained = True, use_drop: bool = False, caffe_pretrain: bool = False
) -> tuple[nn.Sequential, nn.Sequential]:
    """VGG16 in two parts: the extractor, through relu5_3, and the classifier, fc6 and fc7."""
    with io.weights_to_be_replaced(bool(pretrained)):
        extractor, classifier = convolutions(), fully_connected(use_drop)
    if pretrained:
        io.load_vgg16(extractor, classifier, pretrained, caffe_pretrain)
        extractor[:EARLY_LAYERS].requires_grad_(False)  # edges and colours are the same in any task
    return extractor, classifier


def convolutions() -> nn.Sequential:
    """Thirteen 3x3 convolutions. The fifth pool is left out, so a cell of the map stands for 16x16 pixels."""
    layers, channels = ops.Sequential(), 3
    for block, widths in enumerate(BLOCKS):
        if block > 0:
            layers.append(nn.MaxPool2d(2))
        for width in widths:
            layers.append(normal_init(nn.Conv2d(channels, width, 3, padding=1), (2 / (9 * width)) ** 0.5))
            layers.append(nn.ReLU())
            channels = width
    return layers


def fully_connected(use_drop: bool) -> nn.Sequential:
    layers = ops.Sequential()
    for inputs in (BLOCKS[-1][-1] * 7 * 7, FC_WIDTH):
        layers.append(nn.Linear(inputs, FC_WIDTH))
        layers.append(nn.ReLU())
        if use_drop:
            layers.append(nn.Dropout())
    return layers
