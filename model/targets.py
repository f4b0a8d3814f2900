"""What the RPN and the head should have said: assign, sample, then encode the offsets."""

import torch
from torch import Tensor

from .assigner import MaxIoUAssigner
from .batch import Sizes, add_batch_dim, sizes_per_image
from .boxes import bbox2loc, normalise_loc
from .sampler import Classifier, SampledBatch
from .samplers import SamplerSpec, build_sampler

CROWD_COVER = 0.5  # a candidate that lies more than this much inside a crowd teaches nothing


class AnchorTargetCreator:
    """Targets for the RPN. With `inside_only`, anchors that cross the image's border take no part."""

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
            sampler or {"type": "RandomSampler"}, num=n_sample, pos_fraction=pos_ratio, add_gt_as_proposals=False
        )
        if self.sampler.add_gt_as_proposals:
            raise ValueError("ground truths cannot join the anchors: give the sampler add_gt_as_proposals=False")

    def __call__(
        self, bbox: Tensor, anchor: Tensor, img_size: Sizes, ignore: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """([N,] G, 4) ground truths and ([N,] A, 4) anchors to ([N,] A, 4) offsets and ([N,] A) labels.

        A label is 1 for an object, 0 for background and -1 for an anchor outside the sample.
        """
        if bbox.dim() == 2:
            bbox, ignore = add_batch_dim(bbox, ignore)
            loc, label = self(bbox, anchor, img_size, ignore)
            return loc[0], label[0]

        anchor = anchor.expand(len(bbox), -1, -1)
        if self.inside_only:
            inside = (anchor[..., :2] >= 0) & (anchor[..., 2:] <= sizes_per_image(img_size, bbox)[:, None])
            anchor = torch.where(inside.all(-1, keepdim=True), anchor, 0)
        sample = self.sampler.sample_batch(self.assigner.assign(anchor, bbox, ignore), anchor, bbox)

        # The sample's padding lands in a spare first row, which is then cut off.
        rows, shape = sample.inds + 1, (len(anchor), anchor.shape[1] + 1)
        label = rows.new_full(shape, -1).scatter_(1, rows, sample.positive.long())
        loc = anchor.new_zeros(*shape, 4).scatter_(1, rows[..., None].expand(-1, -1, 4), offsets(sample))
        return loc[:, 1:], label[:, 1:]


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
        self.sampler = build_sampler(sampler or {"type": "RandomSampler"}, num=n_sample, pos_fraction=pos_ratio)

    def __call__(
        self, roi: Tensor, bbox: Tensor, label: Tensor, ignore: Tensor | None = None, classify: Classifier | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """([N,] R, 4) proposals to ([N,] S, 4) sampled boxes, their normalised offsets and their ([N,] S) labels.

        A label is 0 for background and 1..L for a class. In a batch, -1 pads.
        """
        if roi.dim() == 2:
            roi, bbox, label, ignore = add_batch_dim(roi, bbox, label, ignore)
            sample_roi, loc, label = self(roi, bbox, label, ignore, classify)
            return sample_roi[label >= 0], loc[label >= 0], label[label >= 0]

        sample = self.sampler.sample_batch(self.assigner.assign(roi, bbox, ignore, label), roi, bbox, label, classify)
        assert sample.gt_labels is not None
        return sample.bboxes, normalise_loc(offsets(sample)), torch.where(sample.inds >= 0, sample.gt_labels + 1, -1)


def offsets(sample: SampledBatch) -> Tensor:
    return torch.where(sample.positive[..., None], bbox2loc(sample.bboxes, sample.gt_bboxes), 0)
