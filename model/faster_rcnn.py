"""Faster R-CNN: an extractor, a region proposal network and a head."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import ops
from .batch import Scales, Sizes, sizes_per_image
from .detections import decode_detections
from .prediction import predict_images, predict_prepared
from .preprocess import Preprocessor
from .runtime import Runtime, choose_device
from .samplers import SamplerSpec
from .targets import AnchorTargetCreator, ProposalTargetCreator

SCORE_THRESHOLDS = {"evaluate": 0.05, "visualize": 0.7}
MIN_SIDE = 16  # a thinner image is padded, so that its feature map has a cell


class FasterRCNN(nn.Module):
    """The extractor turns images into features, the RPN proposes regions, and the head classifies and refines them.

    Args:
        extractor: (N, 3, H, W) images to features. If its `masks_padding` is true, it also gets the (N, 2) sizes.
        rpn: see `RegionProposalNetwork`.
        head: see `VGG16RoIHead`. Its `n_class` counts the background.
        precision: "auto" (the fastest that the device has), "fp32", "bf16", "fp16" or, to predict on a CPU, "int8".
    """

    backbone: ClassVar[str | None] = None  # the name under which checkpoints rebuild the model
    size_divisor = 1  # images are padded to a multiple of this
    nms_thresh = 0.3
    min_detection_side = 0.0
    max_detections: int | None = None

    def __init__(
        self,
        extractor: nn.Module,
        rpn: nn.Module,
        head: nn.Module,
        *,
        class_names: Sequence[str] | None = None,
        preprocessor: Preprocessor | None = None,
        precision: str = "auto",
    ):
        super().__init__()
        self.extractor, self.rpn, self.head = extractor, rpn, head
        self.class_names = class_names
        self.preprocessor = preprocessor or Preprocessor()
        self.runtime = Runtime(precision)
        self.architecture: dict[str, Any] = {}  # a subclass's own arguments, for its checkpoints
        self.use_preset("evaluate")

    @property
    def n_class(self) -> int:
        """The number of classes, the background included."""
        return cast(int, self.head.n_class)

    @property
    def class_names(self) -> Sequence[str] | None:
        """None where the classes have no names, or the head that they named has been replaced."""
        return self._class_names if len(self._class_names) == self.n_class - 1 else None

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        if names is not None and len(names) != self.n_class - 1:
            raise ValueError(f"{len(names)} class names were given for {self.n_class - 1} classes")
        self._class_names = () if names is None else tuple(map(str, names))

    @property
    def label_names(self) -> Sequence[str]:
        """What to show for each label: its class's name, or else its number."""
        return self.class_names or tuple(map(str, range(self.n_class - 1)))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def use_preset(self, preset: str) -> None:
        """Keep scores above 0.05 ("evaluate") or above 0.7 ("visualize")."""
        if preset not in SCORE_THRESHOLDS:
            raise ValueError(f"unknown preset {preset!r}; choose from {', '.join(SCORE_THRESHOLDS)}")
        self.score_thresh = SCORE_THRESHOLDS[preset]

    def forward(
        self, x: Tensor, scale: Scales = 1.0, sizes: Sizes | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Prepared (N, 3, H, W) images, of unpadded `sizes`, to the head's output for every proposal.

        Returns offsets (N * R, 4(L + 1)), logits (N * R, L + 1), the proposals (N * R, 4) and their images (N * R,),
        where -1 marks padding. `scale` is the factor by which the images were resized.
        """
        sizes = sizes_per_image(x.shape[2:] if sizes is None else sizes, x)
        with self.runtime.autocast(x.device):
            features = self.extract(x, sizes)
            _, _, rois, roi_indices, _ = self.rpn(features, sizes, scale)
            roi_cls_locs, roi_scores = self.head(features, rois, roi_indices)
        return roi_cls_locs.float(), roi_scores.float(), rois, roi_indices

    def extract(self, x: Tensor, sizes: Tensor) -> Any:
        """The features of prepared images. Whatever lies beyond their (N, 2) sizes counts as zeros."""
        x = ops.zero_padding(self.pad(x).clone(memory_format=torch.channels_last), sizes)
        if getattr(self.extractor, "masks_padding", False):
            return self.extractor(x, sizes)
        return self.extractor(x)

    def detect(self, x: Tensor, sizes: Tensor, original_sizes: Tensor, score_thresh: float) -> tuple[Tensor, Tensor]:
        """Prepared images to (N, D, 6) detections (box, label, score) and (N, R, 4) proposals, in original pixels."""
        locs, logits, rois, _ = self(x, sizes.amax(1) / original_sizes.amax(1), sizes)
        rois = rois.view(len(x), -1, 4) * (original_sizes / sizes).repeat(1, 2)[:, None]
        detections = decode_detections(
            rois,
            locs.reshape(len(x), -1, self.n_class, 4),
            logits.reshape(len(x), -1, self.n_class),
            original_sizes,
            score_thresh=score_thresh,
            nms_thresh=self.nms_thresh,
            min_side=self.min_detection_side,
            max_detections=self.max_detections,
        )
        return detections, rois

    def predict(
        self, imgs: Iterable[Any], sizes: Sizes | None = None, visualize: bool = False
    ) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]]:
        """Boxes (D, 4), labels (D,) and scores (D,) for each RGB image, in its own pixels, best first.

        With `sizes`, the images are already resized and normalised, and `sizes` are their original (H, W).
        `visualize` applies that preset to this call alone.
        """
        score_thresh = SCORE_THRESHOLDS["visualize"] if visualize else self.score_thresh
        if sizes is None:
            found = predict_images(self, imgs, score_thresh)
        else:
            found = predict_prepared(self, imgs, sizes, score_thresh)
        return [one.bbox for one in found], [one.label for one in found], [one.score for one in found]

    def canvas_size(self, size: Sequence[int]) -> tuple[int, int]:
        """The (H, W) to which an image of `size` is padded. A GPU gets few of them, since each costs a CUDA graph."""
        step = 32 if self.device.type == "cuda" else self.size_divisor
        height, width = (max((side + step - 1) // step * step, MIN_SIDE) for side in size)
        return height, width

    def pad(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():  # the exported graph's first half has padded already
            return x
        height, width = self.canvas_size(x.shape[2:])
        return x if x.shape[2:] == (height, width) else F.pad(x, (0, width - x.shape[3], 0, height - x.shape[2]))

    def target_creators(self, sampler: SamplerSpec | None = None) -> tuple[AnchorTargetCreator, ProposalTargetCreator]:
        """The creators that this model trains with; `sampler` draws the head's sample."""
        return AnchorTargetCreator(), ProposalTargetCreator(sampler=sampler)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | torch.device = "auto",
        precision: str = "auto",
        min_size: int | None = None,
        max_size: int | None = None,
        *,
        class_names: Sequence[str] | None = None,
        caffe_pretrain: bool | None = None,
    ) -> Self:
        """The model in a checkpoint of ours, of simple-faster-rcnn-pytorch or of torchvision, in evaluation mode.

        `class_names` and `caffe_pretrain` supply what another project's file does not record.
        """
        from .checkpoint import read_checkpoint  # it imports the subclasses

        checkpoint = read_checkpoint(path, class_names=class_names, caffe_pretrain=caffe_pretrain)
        net = checkpoint.build(precision=precision, min_size=min_size, max_size=max_size)
        if not isinstance(net, cls):
            raise ValueError(f"{path} holds a {type(net).__name__}, not a {cls.__name__}; FasterRCNN.load opens both")
        return net.to(choose_device(device)).eval()
