"""Faster R-CNN on ResNet-50 with a feature pyramid, as torchvision builds it."""

from collections.abc import Sequence

from torch import Tensor

from .. import io
from ..faster_rcnn import FasterRCNN
from ..preprocess import Preprocessor
from ..sampler import SamplerSpec
from ..targets import AnchorTargetCreator, ProposalTargetCreator
from .pyramid import SIZE_DIVISOR, PyramidExtractor, PyramidRoIHead, PyramidRPN
from .resnet import ResNet50


class FasterRCNNResNet50FPN(FasterRCNN):
    """torchvision's `fasterrcnn_resnet50_fpn` or, with `v2`, its `fasterrcnn_resnet50_fpn_v2`.

    `anchor_scales` are in units of each map's stride: 8 gives sides of 32 to 512 pixels.
    """

    backbone = "resnet50-fpn"
    early_layers = ("extractor.body.conv1.", "extractor.body.layer1.")
    size_divisor = SIZE_DIVISOR
    needs_for_graphs = ("nms", "roi_align")
    nms_thresh = 0.5
    min_detection_side = 0.01
    max_detections = 100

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
        body = ResNet50()
        if pretrained:
            io.load_resnet50(body, pretrained)
        super().__init__(
            PyramidExtractor(body, body.channels, with_norms=v2),
            PyramidRPN(ratios, anchor_scales, two_convs=v2),
            PyramidRoIHead(n_fg_class + 1, with_convs=v2),
            class_names=class_names,
            preprocessor=TorchvisionPreprocessor(800, 1333),
            precision=precision,
        )
        if pretrained:
            self.freeze_early_layers()
        self.preprocessor.set_sizes(min_size, max_size)
        self.built_with(ratios=ratios, anchor_scales=anchor_scales, v2=v2)

    def target_creators(self, sampler: SamplerSpec | None = None) -> tuple[AnchorTargetCreator, ProposalTargetCreator]:
        return AnchorTargetCreator(inside_only=False), ProposalTargetCreator(n_sample=512, sampler=sampler)


class TorchvisionPreprocessor(Preprocessor):
    antialias = False

    def whole_pixels(self, sizes: Tensor) -> Tensor:
        return sizes.floor()
