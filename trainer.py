"""One training step: the four losses, their gradients and the update."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

if TYPE_CHECKING or __package__:
    from . import model, utils
else:
    import model
    import utils


class LossTuple(NamedTuple):
    rpn_loc_loss: Tensor
    rpn_cls_loss: Tensor
    roi_loc_loss: Tensor
    roi_cls_loss: Tensor
    total_loss: Tensor


class FasterRCNNTrainer(nn.Module):
    """Trains the RPN and the head together. Under `torch.distributed`, the gradients are averaged over the processes.

    `sampler` draws the head's sample (see `build_sampler`). Both target creators can be replaced.
    """

    def __init__(
        self,
        faster_rcnn: model.FasterRCNN,
        *,
        lr: float | None = None,
        weight_decay: float = 5e-4,
        use_adam: bool = False,
        clip_norm: float = 0,
        rpn_sigma: float = 3,
        roi_sigma: float = 1,
        sampler: model.SamplerSpec | None = None,
    ):
        super().__init__()
        utils.share_weights(faster_rcnn)
        self.faster_rcnn = faster_rcnn
        self.rpn_sigma, self.roi_sigma = rpn_sigma, roi_sigma
        self.anchor_target_creator, self.proposal_target_creator = faster_rcnn.target_creators(sampler)
        lr = (1e-4 if use_adam else 1e-3) if lr is None else lr
        self.optimizer = model.Optimizer(faster_rcnn, lr, weight_decay, use_adam, clip_norm)
        self.meters = model.Meters(len(LossTuple._fields), faster_rcnn.n_class)
        self._averager = utils.GradientAverager()
        self._followed: object = None  # the working weights that the optimiser is set up for

    def forward(
        self, imgs: Any, bboxes: Any, labels: Any, scale: Any = 1.0, sizes: Any = None, ignore: Any = None
    ) -> LossTuple:
        """The losses of a batch, as `train_step` takes it, with their gradients still to be computed."""
        return self._losses(*self._as_batch(imgs, bboxes, labels, scale, sizes, ignore))

    def _losses(
        self, imgs: Tensor, bboxes: Tensor, labels: Tensor, scale: Tensor, sizes: Tensor, ignore: Tensor
    ) -> LossTuple:
        net, n = self.faster_rcnn, len(imgs)
        bboxes = torch.where(labels[..., None] >= 0, bboxes, 0)

        def run_head(rois: Tensor) -> tuple[Tensor, Tensor]:
            locs, scores = net.head(features, *model.flatten_rois(rois))
            return locs.float().view(n, -1, net.n_class, 4), scores.float().view(n, -1, net.n_class)

        @torch.no_grad()
        def classify(rois: Tensor) -> Tensor:
            return run_head(rois)[1]

        with net.runtime.autocast(imgs.device):
            features = net.extract(imgs, sizes)
            rpn_locs, rpn_scores, rois, _, anchor = net.rpn(features, sizes, scale)
            # The proposals count as given: no gradient flows through their coordinates.
            sample_rois, gt_roi_locs, gt_roi_labels = self.proposal_target_creator(
                rois.view(n, -1, 4), bboxes, labels, ignore, classify
            )
            roi_cls_locs, roi_scores = run_head(sample_rois)
        gt_rpn_locs, gt_rpn_labels = self.anchor_target_creator(bboxes, anchor, sizes, ignore)

        true_class = gt_roi_labels.clamp(min=0)[..., None, None].expand(-1, -1, 1, 4)
        roi_locs = roi_cls_locs.gather(2, true_class)[:, :, 0]
        losses = (
            model.localisation_loss(rpn_locs, gt_rpn_locs, gt_rpn_labels, self.rpn_sigma),
            model.classification_loss(rpn_scores, gt_rpn_labels),
            model.localisation_loss(roi_locs, gt_roi_locs, gt_roi_labels, self.roi_sigma),
            model.classification_loss(roi_scores, gt_roi_labels),
        )
        self.meters.add_rpn(rpn_scores, gt_rpn_labels)
        self.meters.add_head(roi_scores, gt_roi_labels)
        return LossTuple(*losses, torch.stack(losses).sum())

    def train_step(
        self, imgs: Any, bboxes: Any, labels: Any, scale: Any = 1.0, sizes: Any = None, ignore: Any = None
    ) -> LossTuple:
        """Update the weights from one batch, unless its loss or gradient is not finite.

        Args:
            imgs: (N, 3, H, W), resized and normalised.
            bboxes: (N, G, 4), in the resized images' pixels.
            labels: (N, G), in 0..L-1; -1 pads.
            scale: the factor by which the images were resized: a number, or (N,).
            sizes: (N, 2), each image's size without padding.
            ignore: (N, I, 4), crowds, which teach nothing; empty boxes pad.
        """
        net, runtime = self.faster_rcnn, self.faster_rcnn.runtime
        if runtime.precision == "int8":
            raise ValueError("precision int8 is for prediction; train in auto, fp32, bf16 or fp16")
        if not net.training:
            net.train()
        with runtime.lock, torch.enable_grad():
            batch = self._as_batch(imgs, bboxes, labels, scale, sizes, ignore)
            settings = (runtime.refresh(net), id(self), model.fingerprint(self))
            self._follow_weights()
            if utils.world_size() == 1:
                (losses,) = runtime.graphs.run(lambda *batch: self._update(*self._gradients(*batch)), settings, *batch)
            else:  # processes meet new shapes at different times, so the exchange stays outside the graph
                runtime.graphs.run(lambda *batch: self._averager.store(self._gradients(*batch)), settings, *batch)
                (losses,) = self._update(*self._averager.average())
        return LossTuple(*losses.clone())

    def _gradients(self, *batch: Tensor) -> list[Tensor]:
        """The five losses in one tensor, followed by the gradient of each trainable weight."""
        with self.faster_rcnn.runtime.weights.in_use() as weights:
            losses = self._losses(*batch)
        loss = losses.total_loss * self.optimizer.loss_scale if self._scales_loss else losses.total_loss
        # A fused ReLU turns NaN into 0, so a spoilt image would otherwise pass for a blank one.
        values = torch.where(batch[0].sum().isfinite(), torch.stack(losses).detach(), torch.nan)
        return [values, *torch.autograd.grad(loss, weights, materialize_grads=True)]

    def _update(self, losses: Tensor, *grads: Tensor) -> Sequence[Tensor]:
        self.meters.add_losses(losses, self.optimizer.step(grads, losses[-1], self._scales_loss))
        return [losses]

    @property
    def _scales_loss(self) -> bool:
        return self.faster_rcnn.runtime.dtype(self.faster_rcnn.device) == torch.float16

    def _follow_weights(self) -> None:
        runtime = self.faster_rcnn.runtime
        if self._followed is not runtime.weights.entries:
            self._followed = runtime.weights.entries
            self.optimizer.follow(runtime.weights.trainable)
            self._averager = utils.GradientAverager()
            runtime.graphs.clear()

    def _as_batch(self, *arguments: Any) -> model.TrainingBatch:
        net = self.faster_rcnn
        if self.meters.steps.device != net.device:
            self.meters.to(net.device)
        return model.training_batch(net, *arguments)

    def get_meter_data(self) -> dict[str, float]:
        """The mean of each loss since `reset_meters`."""
        return dict(zip(LossTuple._fields, self.meters.mean_losses(), strict=True))

    def reset_meters(self) -> None:
        self.meters.reset()

    def checkpoint(self, save_optimizer: bool = False) -> dict[str, Any]:
        """The contents of a checkpoint file. Its tensors are the live ones."""
        content = model.checkpoint_of(self.faster_rcnn)
        if save_optimizer:
            content |= {"optimizer": self.optimizer.state_dict(), "meters": dict(self.meters.state_dict())}
        return content

    def save(self, path: str | os.PathLike[str], save_optimizer: bool = False) -> None:
        """Write a checkpoint. An earlier file at `path` stays whole until the new one is."""
        utils.save_tensors(self.checkpoint(save_optimizer), path)

    def load(self, path: str | os.PathLike[str], caffe_pretrain: bool | None = None) -> None:
        """Read weights into the model, and the optimiser's state where the file has it."""
        checkpoint = model.read_checkpoint(path, self.faster_rcnn.class_names, caffe_pretrain)
        checkpoint.require_architecture(self.faster_rcnn)
        checkpoint.load_into(self.faster_rcnn)
        self.restore(checkpoint)

    def restore(self, checkpoint: model.Checkpoint) -> None:
        """Take up the optimiser's and the meters' state from a checkpoint."""
        if "optimizer" in checkpoint.extras:
            self.optimizer.load_state_dict(checkpoint.extras["optimizer"])
            self.meters.load_state_dict(checkpoint.extras["meters"])
            self._followed = None
