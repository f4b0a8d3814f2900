"""Faster R-CNN: one network of three parts (section 3, figure 2).

The extractor turns an image into a map of features. The region proposal network says where on that map to look.
The head looks there, names what it sees, and tightens the box. trainer.py shows how the three learn.
"""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from torch import Tensor, nn

from . import engine, io, ops
from .boxes import per_corner
from .detections import decode_detections
from .padding import flatten_rois
from .preprocess import Preprocessor
from .sampler import SamplerSpec
from .targets import AnchorTargetCreator, ProposalTargetCreator

SCORE_THRESHOLDS = {"evaluate": 0.05, "visualize": 0.7}


class FasterRCNN(io.Storable):
    """An `nn.Module`. Its base classes add `load` and `runtime`, which are no part of the method.

    Args:
        extractor: (N, 3, H, W) images to features. If its `masks_padding` is true, it also gets the (N, 2) sizes.
        rpn: see `RegionProposalNetwork`.
        head: see `VGG16RoIHead`. Its `n_class` counts the background.
    """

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
        super().__init__(precision)
        self.extractor = extractor
        self.rpn = rpn
        self.head = head
        self.class_names = class_names
        self.preprocessor = preprocessor or Preprocessor()
        self.use_preset("evaluate")

    def forward(
        self, x: Tensor, scale: ops.Scales = 1.0, sizes: ops.Sizes | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Prepared (N, 3, H, W) images, of unpadded `sizes`, to the head's output for every proposal.

        Returns offsets (N * R, 4(L + 1)), logits (N * R, L + 1), the proposals (N * R, 4) and their images (N * R,),
        where -1 marks padding. `scale` is the factor by which the images were resized.
        """
        sizes = ops.sizes_per_image(x.shape[2:] if sizes is None else sizes, x)  # (N, 2)
        with self.running():
            features = self.extract(x, sizes)  # (N, C, H / 16, W / 16)
            _, _, rois, roi_indices, _ = self.rpn(features, sizes, scale)
            roi_cls_locs, roi_scores = self.head(features, rois, roi_indices)
        return roi_cls_locs.float(), roi_scores.float(), rois, roi_indices

    def extract(self, x: Tensor, sizes: Tensor) -> Any:
        """The features of prepared images. Whatever lies beyond their (N, 2) sizes counts as zeros."""
        return ops.call(self.extractor, ops.masked(self.pad(x), sizes), sizes)

    def judge_regions(self, features: Any, rois: Tensor) -> tuple[Tensor, Tensor]:
        """The head's (N, R, L + 1, 4) offsets and (N, R, L + 1) logits for (N, R, 4) regions."""
        locs, scores = self.head(features, *flatten_rois(rois))
        return locs.float().view(len(rois), -1, self.n_class, 4), scores.float().view(len(rois), -1, self.n_class)

    def classify_regions(self, features: Any, rois: Tensor) -> Tensor:
        return self.judge_regions(features, rois)[1]

    def detect(self, x: Tensor, sizes: Tensor, original_sizes: Tensor, score_thresh: float) -> tuple[Tensor, Tensor]:
        """Prepared images to (N, D, 6) detections (box, label, score) and (N, R, 4) proposals, in original pixels."""
        n = len(x)
        scale = sizes.amax(1) / original_sizes.amax(1)
        locs, logits, rois, _ = self(x, scale, sizes)
        rois = rois.view(n, -1, 4) * per_corner(original_sizes / sizes)
        with self.running():
            detections = decode_detections(
                rois,
                locs.reshape(n, -1, self.n_class, 4),
                logits.reshape(n, -1, self.n_class),
                original_sizes,
                score_thresh=score_thresh,
                nms_thresh=self.nms_thresh,
                min_side=self.min_detection_side,
                max_detections=self.max_detections,
            )
        return detections, rois

    def predict(
        self, imgs: Iterable[engine.Pixels], sizes: Iterable[Sequence[int]] | None = None, visualize: bool = False
    ) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]]:
        """Boxes (D, 4), labels (D,) and scores (D,) for each RGB image, in its own pixels, best first.

        With `sizes`, the images are already resized and normalised, and `sizes` are their original (H, W).
        `visualize` applies that preset to this call alone.
        """
        score_thresh = SCORE_THRESHOLDS["visualize"] if visualize else self.score_thresh
        if sizes is None:
            found = engine.predict_images(self, imgs, score_thresh)  # batches them, and calls `detect`
        else:
            found = engine.predict_prepared(self, imgs, sizes, score_thresh)
        return [one.bbox for one in found], [one.label for one in found], [one.score for one in found]

    def use_preset(self, preset: str) -> None:
        """Keep scores above 0.05 ("evaluate") or above 0.7 ("visualize")."""
        if preset not in SCORE_THRESHOLDS:
            raise ValueError(f"unknown preset {preset!r}; choose from {', '.join(SCORE_THRESHOLDS)}")
        self.score_thresh = SCORE_THRESHOLDS[preset]

    def target_creators(self, sampler: SamplerSpec | None = None) -> tuple[AnchorTargetCreator, ProposalTargetCreator]:
        """The creators that this model trains with; `sampler` draws the head's sample."""
        return AnchorTargetCreator(), ProposalTargetCreator(sampler=sampler)

    @property
    def n_class(self) -> int:
        """The number of classes, the background included."""
        return cast(int, self.head.n_class)
