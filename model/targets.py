"""What the RPN and the head should have said: assign, sample, then encode the offsets.

The RPN's targets are those of sections 3.1.2 and 3.1.3, and the head's those of Fast R-CNN, section 2.3. The two
differ in their candidates, anchors or proposals, and in their thresholds.
"""

import torch
from torch import Tensor

from . import ops
from .assigner import MaxIoUAssigner
from .boxes import bbox2loc, normalise_loc
from .padding import batch_of_one, keep_boxes, put
from .sampler import Classifier, RandomSampler, SampledBatch, SamplerSpec, build_sampler

CROWD_COVER = 0.5  # a candidate that lies more than this much inside a crowd teaches nothing


class AnchorTargetCreator:
    """Targets for the RPN. With `inside_only`, anchors that cross the image's border take no part (section 3.3)."""

    def __init__(
        self,
        n_sample: int = 256,
        pos_iou_thresh: float = 0.7,
        neg_iou_thresh: float = 0.3,
        pos_ratio: float = 0.5,
        *,
        inside_only: bool = True,
        sampler: SamplerSpec | None = None,
    ):
        self.inside_only = inside_only
        self.assigner = MaxIoUAssigner(pos_iou_thresh, neg_iou_thresh, ignore_iof_thr=CROWD_COVER)
        self.sampler = build_sampler(
            sampler or {"type": RandomSampler}, num=n_sample, pos_fraction=pos_ratio, add_gt_as_proposals=False
        )
        if self.sampler.add_gt_as_proposals:
            raise ValueError("ground truths cannot join the anchors: give the sampler add_gt_as_proposals=False")

    def __call__(
        self, bbox: Tensor, anchor: Tensor, img_size: ops.Sizes, ignore: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(N, G, 4) ground truths and (N, A, 4) anchors to (N, A, 4) offsets and (N, A) labels; or the same without N.

        A label is 1 for an object, 0 for background and -1 for an anchor outside the sample.
        """
        if bbox.dim() == 2:
            loc, label = self(bbox[None], anchor, img_size, batch_of_one(ignore))
            return loc[0], label[0]

        anchor = anchor.expand(len(bbox), -1, -1)
        if self.inside_only:
            sizes = ops.sizes_per_image(img_size, bbox)
            inside = (anchor[..., :2] >= 0) & (anchor[..., 2:] <= sizes[:, None])
            anchor = keep_boxes(anchor, inside.all(-1))
        assigned = self.assigner.assign(anchor, bbox, ignore)
        sample = self.sampler.sample_batch(assigned, anchor, bbox)

        # The RPN spoke of every anchor, so the sample's targets go back to their anchors' places.
        n_anchor = anchor.shape[1]
        return put(offsets(sample), sample.inds, n_anchor), put(sample.positive.long(), sample.inds, n_anchor, fill=-1)


class ProposalTargetCreator:
    """Targets for the head. The ground truths join the proposals, so it has positives from the first step."""

    def __init__(
        self,
        n_sample: int = 128,
        pos_ratio: float = 0.25,
        pos_iou_thresh: float = 0.5,
        neg_iou_thresh_hi: float = 0.5,
        neg_iou_thresh_lo: float = 0.0,
        *,
        sampler: SamplerSpec | None = None,
    ):
        self.assigner = MaxIoUAssigner(
            pos_iou_thresh, (neg_iou_thresh_lo, neg_iou_thresh_hi), match_low_quality=False, ignore_iof_thr=CROWD_COVER
        )
        self.sampler = build_sampler(sampler or {"type": RandomSampler}, num=n_sample, pos_fraction=pos_ratio)

    def __call__(
        self, roi: Tensor, bbox: Tensor, label: Tensor, ignore: Tensor | None = None, classify: Classifier | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(N, R, 4) proposals to (N, S, 4) sampled ones, their offsets and their (N, S) labels; or the same without N.

        A label is 0 for background and 1..L for a class. In a batch, -1 pads.
        """
        if roi.dim() == 2:
            sample_roi, loc, label = self(roi[None], bbox[None], label[None], batch_of_one(ignore), classify)
            drawn = label >= 0
            return sample_roi[drawn], loc[drawn], label[drawn]

        assigned = self.assigner.assign(roi, bbox, ignore, label)
        sample = self.sampler.sample_batch(assigned, roi, bbox, label, classify)
        assert sample.gt_labels is not None
        label = torch.where(sample.inds >= 0, sample.gt_labels + 1, -1)
        return sample.bboxes, normalise_loc(offsets(sample)), label


def offsets(sample: SampledBatch) -> Tensor:
    """(N, S, 4): from each positive to its ground truth. Background has nowhere to go."""
    return torch.where(sample.positive[..., None], bbox2loc(sample.bboxes, sample.gt_bboxes), 0)
