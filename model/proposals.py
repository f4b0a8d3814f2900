"""From the RPN's opinion of every anchor to a short list of regions worth classifying (section 3.3).

An image has some 20,000 anchors, and neighbours point at the same objects. Non-maximum suppression (NMS) goes down
the boxes from the best, and drops each one that overlaps a better one that was kept.
"""

import torch
from torch import Tensor, nn

from . import ops
from .boxes import clip, loc2bbox, sides
from .padding import is_real, keep_boxes, take


class ProposalCreator(nn.Module):
    """Training mode keeps more proposals, so that the head has many to sample from."""

    def __init__(
        self,
        nms_thresh: float = 0.7,
        n_train_pre_nms: int = 12000,
        n_train_post_nms: int = 2000,
        n_test_pre_nms: int = 6000,
        n_test_post_nms: int = 300,
        min_size: float = 16,
    ):
        super().__init__()
        self.nms_thresh = nms_thresh
        self.n_train_pre_nms = n_train_pre_nms
        self.n_train_post_nms = n_train_post_nms
        self.n_test_pre_nms = n_test_pre_nms
        self.n_test_post_nms = n_test_post_nms
        self.min_size = min_size  # in the pixels of the image before resizing

    def forward(
        self, loc: Tensor, score: Tensor, anchor: Tensor, img_size: ops.Sizes, scale: ops.Scales = 1.0
    ) -> Tensor:
        """(N, A, 4) offsets and (N, A) object scores to (N, R, 4) proposals, best first; or the same without N."""
        if loc.dim() == 2:
            roi = self.forward(loc[None], score[None], anchor, img_size, scale)[0]
            return roi[is_real(roi)]
        n_pre_nms, n_post_nms = self.counts()

        roi = self.moved_anchors(loc, anchor, img_size, scale)  # (N, A, 4)
        score = torch.where(is_real(roi), score.detach(), -torch.inf)
        roi, _ = ops.top_boxes(roi, score, n_pre_nms)
        keep = ops.nms(roi, is_real(roi), self.nms_thresh, min(n_post_nms, roi.shape[1]))  # (N, R)
        return take(roi, keep)

    def counts(self) -> tuple[int, int]:
        """How many boxes go into NMS, and how many come out."""
        if self.training:
            return self.n_train_pre_nms, self.n_train_post_nms
        return self.n_test_pre_nms, self.n_test_post_nms

    def moved_anchors(self, loc: Tensor, anchor: Tensor, img_size: ops.Sizes, scale: ops.Scales) -> Tensor:
        """Each anchor moved by its offsets and cut to the image. Those left too small become padding."""
        # No gradient flows through the proposals' coordinates: the "approximate" of joint training (section 3.2).
        roi = loc2bbox(anchor, loc.detach())
        roi = clip(roi, ops.sizes_per_image(img_size, loc))
        min_side = self.min_size * ops.scales_per_image(scale, loc)  # (N,)
        large = (sides(roi) >= min_side[:, None, None]).all(-1)
        return keep_boxes(roi, large & is_real(roi))
