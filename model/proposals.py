"""From the RPN's opinion of every anchor to a short list of regions worth classifying."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from . import ops
from .batch import Scales, Sizes, pad_rows, scales_per_image, sizes_per_image
from .boxes import clip, is_real, loc2bbox, sides, take


class ProposalCreator(nn.Module):
    """Decode, clip, drop the small, keep the best, suppress overlaps. Training mode keeps more."""

    def __init__(
        self,
        nms_thresh: float = 0.7,
        n_train_pre_nms: int = 12000,
        n_train_post_nms: int = 2000,
        n_test_pre_nms: int = 6000,
        n_test_post_nms: int = 300,
        min_size: float = 16,
        *,
        rank_small_boxes: bool = False,
    ):
        super().__init__()
        self.nms_thresh = nms_thresh
        self.n_train_pre_nms = n_train_pre_nms
        self.n_train_post_nms = n_train_post_nms
        self.n_test_pre_nms = n_test_pre_nms
        self.n_test_post_nms = n_test_post_nms
        self.min_size = min_size
        self.rank_small_boxes = rank_small_boxes  # as torchvision does: they use up places before they are dropped

    def forward(
        self,
        loc: Tensor,
        score: Tensor,
        anchor: Tensor,
        img_size: Sizes,
        scale: Scales = 1.0,
        level_lengths: Sequence[int] | None = None,
    ) -> Tensor:
        """([N,] A, 4) offsets and ([N,] A) object scores to ([N,] R, 4) proposals, best first; empty boxes pad a batch.

        Where the anchors come from several maps, `level_lengths` counts them, and each map is thinned on its own.
        """
        if loc.dim() == 2:
            roi = self(loc[None], score[None], anchor, img_size, scale, level_lengths)[0]
            return roi[is_real(roi)]
        n_pre_nms = self.n_train_pre_nms if self.training else self.n_test_pre_nms
        n_post_nms = self.n_train_post_nms if self.training else self.n_test_post_nms

        roi = clip(loc2bbox(anchor, loc.detach()), sizes_per_image(img_size, loc))
        min_side = self.min_size * scales_per_image(scale, loc)[:, None, None]
        large = (sides(roi) >= min_side).all(-1) & is_real(roi)
        roi = torch.where(large[..., None], roi, 0)
        score = torch.where(is_real(anchor) if self.rank_small_boxes else large, score.detach(), -torch.inf)

        lengths = level_lengths or [score.shape[1]]
        levels = zip(roi.split_with_sizes(lengths, 1), score.split_with_sizes(lengths, 1), strict=True)
        best = [ops.top_boxes(*level, n_pre_nms) for level in levels]
        longest = max(scores.shape[1] for _, scores in best)
        roi = torch.stack([pad_rows(boxes, longest) for boxes, _ in best], 1).flatten(0, 1)
        keep = ops.nms(roi, is_real(roi), self.nms_thresh, min(n_post_nms, longest))
        roi = take(roi, keep).view(len(loc), -1, 4)
        if len(best) == 1:
            return roi

        score = torch.stack([pad_rows(scores, longest) for _, scores in best], 1).flatten(0, 1)
        score = torch.where(keep >= 0, take(score, keep), -torch.inf).view(len(loc), -1)
        return ops.top_boxes(roi, score, n_post_nms)[0]
