"""Faster R-CNN with a feature pyramid: torchvision's on ResNet-50, and a light one on ResNet-18 or any of timm's."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from .. import io
from ..faster_rcnn import FasterRCNN
from ..preprocess import Preprocessor
from ..sampler import SamplerSpec
from ..targets import AnchorTargetCreator, ProposalTargetCreator
from .pyramid import SIZE_DIVISOR, Design, PyramidExtractor, PyramidRoIHead, PyramidRPN
from .resnet import ResNet
from .timm_body import TimmBody

TORCHVISION = Design((4, 8, 16, 32, 64), 256, 1024, 2, proposal_counts=(2000, 2000, 1000, 1000), head_samples=512)
LIGHT = Design((8, 16, 32, 64), 96, 512, 1, proposal_counts=(500, 500, 500, 300), head_samples=128)
LIGHT_SCALES, LIGHT_SIZES = (4, 5.6), (480, 800)


class FasterRCNNFPN(FasterRCNN):
    """A pyramid of some `design` over a `body`. `anchor_scales` are in units of each map's stride."""

    design: ClassVar[Design] = LIGHT
    backbone_prefix = "extractor.body."
    early_layers: tuple[str, ...] = ("extractor.body.conv1.", "extractor.body.layer1.")
    size_divisor = SIZE_DIVISOR
    needs_for_graphs = ("nms", "roi_align")
    nms_thresh = 0.5
    min_detection_side = 0.01
    max_detections = 100

    def __init__(
        self,
        body: Any,
        n_fg_class: int,
        ratios: Sequence[float],
        anchor_scales: Sequence[float],
        frozen: bool,
        class_names: Sequence[str] | None,
        preprocessor: Preprocessor,
        precision: str,
        v2: bool = False,
    ):
        super().__init__(
            PyramidExtractor(body, body.channels, self.design, with_norms=v2),
            PyramidRPN(self.design, ratios, anchor_scales, two_convs=v2),
            PyramidRoIHead(n_fg_class + 1, self.design, with_convs=v2),
            class_names=class_names,
            preprocessor=preprocessor,
            precision=precision,
        )
        if frozen:
            self.freeze_early_layers()

    def target_creators(self, sampler: SamplerSpec | None = None) -> tuple[AnchorTargetCreator, ProposalTargetCreator]:
        return AnchorTargetCreator(inside_only=False), ProposalTargetCreator(self.design.head_samples, sampler=sampler)


class FasterRCNNResNet50FPN(FasterRCNNFPN):
    """torchvision's `fasterrcnn_resnet50_fpn` or, with `v2`, its `fasterrcnn_resnet50_fpn_v2`."""

    backbone = "resnet50-fpn"
    design = TORCHVISION

    def __init__(
        self,
        n_fg_class: int = 20,
        ratios: Sequence[float] = (0.5, 1, 2),
        anchor_scales: Sequence[float] = (8,),
        *,
        pretrained: io.Pretrained = True,
        v2: bool = False,
        class_names: Sequence[str] | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        precision: str = "auto",
    ):
        body, sizes = resnet(50, self.design, pretrained), TorchvisionPreprocessor(800, 1333)
        super().__init__(body, n_fg_class, ratios, anchor_scales, bool(pretrained), class_names, sizes, precision, v2)
        self.preprocessor.set_sizes(min_size, max_size)
        self.built_with(ratios=ratios, anchor_scales=anchor_scales, v2=v2)


class FasterRCNNResNet18FPN(FasterRCNNFPN):
    """The light pyramid on ResNet-18, for a few hundred images and no more than a laptop."""

    backbone = "resnet18-fpn"

    def __init__(
        self,
        n_fg_class: int = 20,
        ratios: Sequence[float] = (0.5, 1, 2),
        anchor_scales: Sequence[float] = LIGHT_SCALES,
        *,
        pretrained: io.Pretrained = True,
        class_names: Sequence[str] | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        precision: str = "auto",
    ):
        body, sizes = resnet(18, self.design, pretrained), Preprocessor(*LIGHT_SIZES)
        super().__init__(body, n_fg_class, ratios, anchor_scales, bool(pretrained), class_names, sizes, precision)
        self.preprocessor.set_sizes(min_size, max_size)
        self.built_with(ratios=ratios, anchor_scales=anchor_scales)


class FasterRCNNTimmFPN(FasterRCNNFPN):
    """The light pyramid on the network that timm knows as `name`."""

    backbone = "timm"

    def __init__(
        self,
        n_fg_class: int = 20,
        ratios: Sequence[float] = (0.5, 1, 2),
        anchor_scales: Sequence[float] = LIGHT_SCALES,
        *,
        name: str = "mobilenetv3_large_100.ra_in1k",
        pretrained: io.Pretrained = True,
        class_names: Sequence[str] | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        precision: str = "auto",
    ):
        body, sizes = TimmBody(name, self.design.strides[:-1], pretrained), Preprocessor(*LIGHT_SIZES)
        self.backbone = f"timm/{name}"
        self.early_layers = tuple(self.backbone_prefix + name for name in body.early_layers)
        super().__init__(body, n_fg_class, ratios, anchor_scales, bool(pretrained), class_names, sizes, precision)
        self.preprocessor.set_sizes(min_size, max_size)
        self.built_with(ratios=ratios, anchor_scales=anchor_scales, name=name)


def resnet(depth: int, design: Design, pretrained: io.Pretrained) -> ResNet:
    body = ResNet(depth, n_maps=len(design.strides) - 1)
    if pretrained:
        io.load_resnet(body, depth, pretrained)
    return body


class TorchvisionPreprocessor(Preprocessor):
    antialias = False

    def whole_pixels(self, sizes: Tensor) -> Tensor:
        return sizes.floor()
