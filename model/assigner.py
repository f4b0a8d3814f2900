"""Step one of making targets: which ground truth, if any, each candidate box stands for (section 3.1.2).

A candidate is an anchor or a proposal. One that overlaps an object well should be called an object, and one that
overlaps nothing much, background. Those between could fairly be called either, so they teach nothing.
"""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from .boxes import Rng, area, as_generator, bbox_iou, intersection, random_boxes
from .padding import batch_of_one, is_real, keep_boxes, pad_rows, take

IGNORED, BACKGROUND = -1, 0
GT_CHUNK = 64  # ground truths compared at a time, which bounds the memory of a crowded image


@dataclass
class MaxIoUAssigner:
    """Positive from `pos_iou_thr` up, negative below `neg_iou_thr` (or within a pair), ignored between.

    With `match_low_quality`, the candidates that overlap a ground truth best are positive too, from `min_pos_iou` up,
    so that an object of an odd shape still has one. A candidate is ignored where an ignore region covers more than
    `ignore_iof_thr` of it.
    """

    pos_iou_thr: float
    neg_iou_thr: float | tuple[float, float]
    _: KW_ONLY
    min_pos_iou: float = 0
    match_low_quality: bool = True
    ignore_iof_thr: float = -1

    def assign(
        self,
        bboxes: Tensor,
        gt_bboxes: Tensor,
        gt_bboxes_ignore: Tensor | None = None,
        gt_labels: Tensor | None = None,
    ) -> "AssignResult":
        """Assign (N, A, 4) candidates to (N, G, 4) ground truths; or the same without N."""
        if bboxes.dim() == 2:
            gts, ignore = gt_bboxes.reshape(-1, 4)[None], batch_of_one(gt_bboxes_ignore)
            return self.assign(bboxes[None], gts, ignore, batch_of_one(gt_labels))[0]

        gts = pad_rows(real_ground_truths(gt_bboxes, gt_labels), 1)  # (N, G, 4)
        takes_part = self._takes_part(bboxes, gt_bboxes_ignore)  # (N, A)
        best_iou, best_gt, is_closest = self._best_matches(keep_boxes(bboxes, takes_part), gts)  # each (N, A)

        low, high = self.neg_iou_thr if isinstance(self.neg_iou_thr, tuple | list) else (0, self.neg_iou_thr)
        has_objects = is_real(gts).any(1, keepdim=True)
        negative = ((best_iou >= low) & (best_iou < high)) | ~has_objects
        positive = ((best_iou >= self.pos_iou_thr) | is_closest) & has_objects

        gt_inds = torch.where(negative, BACKGROUND, IGNORED)
        gt_inds = torch.where(positive, best_gt + 1, gt_inds)
        gt_inds = torch.where(takes_part, gt_inds, IGNORED)
        overlaps = torch.where(takes_part, best_iou, -1)
        return AssignResult(gt_bboxes.shape[1], gt_inds, overlaps, labels_of(gt_inds, gt_labels))

    def _takes_part(self, bboxes: Tensor, ignore: Tensor | None) -> Tensor:
        takes_part = is_real(bboxes)
        if self.ignore_iof_thr > 0 and ignore is not None and ignore.numel():
            for regions in ignore.split(GT_CHUNK, 1):
                covered = intersection(regions, bboxes).amax(1)
                takes_part &= covered <= self.ignore_iof_thr * area(bboxes)
        return takes_part

    def _best_matches(self, bboxes: Tensor, gts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Per candidate: its best IoU, with which ground truth, and whether it is some ground truth's closest."""
        best_iou, best_gt, is_closest = self._compare(bboxes, gts[:, :GT_CHUNK])
        for first in range(GT_CHUNK, gts.shape[1], GT_CHUNK):
            iou, gt, closest = self._compare(bboxes, gts[:, first : first + GT_CHUNK])
            best_gt = torch.where(iou > best_iou, first + gt, best_gt)
            best_iou = torch.maximum(iou, best_iou)
            is_closest = is_closest | closest
        return best_iou, best_gt, is_closest

    def _compare(self, bboxes: Tensor, gts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        iou = bbox_iou(gts, bboxes)  # (N, G, A)
        best_iou, best_gt = iou.max(1)
        if not self.match_low_quality or iou.shape[2] == 0:
            return best_iou, best_gt, torch.zeros_like(best_gt, dtype=torch.bool)
        gt_best = iou.amax(2, keepdim=True)  # (N, G, 1)
        # A ground truth that nothing overlaps ties with every candidate, and must match none.
        gt_best = torch.where((gt_best > 0) & (gt_best >= self.min_pos_iou), gt_best, torch.inf)
        return best_iou, best_gt, (iou == gt_best).any(1)


@dataclass(frozen=True)
class AssignResult:
    """One entry per candidate, shaped (N, A) or (A,)."""

    num_gts: int  # padding included
    gt_inds: Tensor  # -1 ignored, 0 background, k for ground truth k - 1
    max_overlaps: Tensor  # the best IoU; -1 for padding and for candidates in an ignore region
    labels: Tensor | None = None  # the ground truth's label; -1 where there is none

    @property
    def num_preds(self) -> int:
        return self.gt_inds.shape[-1]

    def __getitem__(self, image: int | None) -> "AssignResult":
        """`result[i]` is one image of a batch, and `result[None]` a batch of one."""
        labels = None if self.labels is None else self.labels[image]
        return AssignResult(self.num_gts, self.gt_inds[image], self.max_overlaps[image], labels)

    def with_gts_in_front(self, gt_bboxes: Tensor, gt_labels: Tensor | None) -> "AssignResult":
        """The batched result once the ground truths join the candidates, each assigned to itself."""
        real = is_real(real_ground_truths(gt_bboxes, gt_labels))  # (N, G)
        own = torch.arange(1, gt_bboxes.shape[1] + 1, device=gt_bboxes.device)
        gt_inds = torch.cat([torch.where(real, own, IGNORED), self.gt_inds], 1)
        overlaps = torch.cat([torch.where(real, 1.0, -1.0), self.max_overlaps], 1)
        return AssignResult(self.num_gts, gt_inds, overlaps, labels_of(gt_inds, gt_labels))

    @classmethod
    def random(cls, num_preds: int = 100, num_gts: int = 5, num_classes: int = 3, rng: Rng = None) -> "AssignResult":
        """The assignment of random boxes, for trying a sampler. `rng` is a generator or a seed."""
        rng = as_generator(rng)
        labels = torch.randint(num_classes, (num_gts,), generator=rng)
        bboxes, gt_bboxes = random_boxes(num_preds, rng=rng), random_boxes(num_gts, rng=rng)
        return MaxIoUAssigner(0.3, 0.2).assign(bboxes, gt_bboxes, gt_labels=labels)


def real_ground_truths(gt_bboxes: Tensor, gt_labels: Tensor | None) -> Tensor:
    """Ground truths in which all padding, whether marked by label -1 or by an empty box, is zeros."""
    real = is_real(gt_bboxes)
    return keep_boxes(gt_bboxes, real if gt_labels is None else real & (gt_labels >= 0))


def labels_of(gt_inds: Tensor, gt_labels: Tensor | None) -> Tensor | None:
    return None if gt_labels is None else take(pad_rows(gt_labels.long(), 1), gt_inds - 1, fill=-1)
