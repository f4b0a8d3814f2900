"""How Faster R-CNN learns: the RPN and the head at once, from one loss (section 3.2, approximate joint training)."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

if TYPE_CHECKING or __package__:
    from . import model, utils
    from .model import Answers, LossTuple, engine, ops
else:
    import model
    import utils
    from model import Answers, LossTuple, engine, ops

__all__ = ["FasterRCNNTrainer", "LossTuple"]


class FasterRCNNTrainer(nn.Module):
    """Under `torch.distributed`, the gradients are averaged over the processes.

    `sampler` draws the head's sample (see `build_sampler`). Both target creators can be replaced.
    """

    def __init__(
        self,
        faster_rcnn: model.FasterRCNN,
        *,
        lr: float | None = None,
        weight_decay: float = 5e-4,
        use_adam: bool = False,
        decoupled_decay: bool = False,
        backbone_lr: float = 1,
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
        self.optimizer = engine.Optimizer(
            faster_rcnn, lr, weight_decay, use_adam, clip_norm, backbone_lr, decoupled_decay
        )
        self.meters = engine.Meters(len(LossTuple._fields), faster_rcnn.n_class)
        self._averager = utils.GradientAverager()

    def _losses(self, batch: engine.TrainingBatch) -> tuple[LossTuple, Answers, Answers]:
        net = self.faster_rcnn
        with net.running():
            features = net.extract(batch.imgs, batch.sizes)
            rpn, rois = self._ask_rpn(features, batch)
            head = self._ask_head(features, rois, batch)
        return model.four_losses(rpn, head, self.rpn_sigma, self.roi_sigma), rpn, head

    def _ask_rpn(self, features: Any, batch: engine.TrainingBatch) -> tuple[Answers, Tensor]:
        """The RPN's answers for every anchor, and its (N, R, 4) proposals."""
        locs, scores, rois, _, anchor = self.faster_rcnn.rpn(features, batch.sizes, batch.scale)
        gt_locs, gt_labels = self.anchor_target_creator(batch.bboxes, anchor, batch.sizes, batch.ignore)
        return Answers(locs, scores, gt_locs, gt_labels), rois.view(len(locs), -1, 4)

    def _ask_head(self, features: Any, rois: Tensor, batch: engine.TrainingBatch) -> Answers:
        """The head's answers for a sample of the proposals."""
        net = self.faster_rcnn
        sample, gt_locs, gt_labels = self.proposal_target_creator(
            rois, batch.bboxes, batch.labels, batch.ignore, partial(net.classify_regions, features)
        )
        locs, scores = net.judge_regions(features, sample)  # (N, S, L + 1, 4), (N, S, L + 1)
        # The head gives offsets for every class, and only those of the true one count.
        true_class = gt_labels.clamp(min=0)[..., None, None].expand(-1, -1, 1, 4)
        return Answers(locs.gather(2, true_class)[:, :, 0], scores, gt_locs, gt_labels)

    def train_step(
        self,
        imgs: engine.Array,
        bboxes: engine.Array,
        labels: engine.Array,
        scale: ops.Scales = 1.0,
        sizes: ops.Sizes | None = None,
        ignore: engine.Array | None = None,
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
        net = self.faster_rcnn
        settings = (self.anchor_target_creator, self.proposal_target_creator, self.rpn_sigma, self.roi_sigma)
        step = engine.Step(net, self.optimizer, self.meters, self._losses, settings)
        make_batch = partial(engine.training_batch, net, imgs, bboxes, labels, scale, sizes, ignore)
        return LossTuple(*step.take(make_batch, self._averager if utils.world_size() > 1 else None))

    def forward(
        self,
        imgs: engine.Array,
        bboxes: engine.Array,
        labels: engine.Array,
        scale: ops.Scales = 1.0,
        sizes: ops.Sizes | None = None,
        ignore: engine.Array | None = None,
    ) -> LossTuple:
        """The losses of a batch, as `train_step` takes it, with their gradients still to be computed."""
        net = self.faster_rcnn
        losses, rpn, head = self._losses(engine.training_batch(net, imgs, bboxes, labels, scale, sizes, ignore))
        self.meters.follow(net)
        self.meters.add_answers(rpn, head)
        return losses

    def get_meter_data(self) -> dict[str, float]:
        """The mean of each loss since `reset_meters`."""
        return dict(zip(LossTuple._fields, self.meters.mean_losses(), strict=True))

    def reset_meters(self) -> None:
        self.meters.reset()

    def checkpoint(self, save_optimizer: bool = False) -> dict[str, Any]:
        """The contents of a checkpoint file. Its tensors are the live ones."""
        checkpoint = self.faster_rcnn.checkpoint()
        if save_optimizer:
            checkpoint.extras = {"optimizer": self.optimizer.state_dict(), "meters": dict(self.meters.state_dict())}
        return checkpoint.content()

    def save(self, path: str | os.PathLike[str], save_optimizer: bool = False) -> None:
        """Write a checkpoint. An earlier file at `path` stays whole until the new one is."""
        with self.faster_rcnn.runtime.lock:  # not half-way through another thread's step
            utils.save_tensors(self.checkpoint(save_optimizer), path)

    def load(
        self, path: str | os.PathLike[str], caffe_pretrain: bool | None = None, norm_eps: float | None = None
    ) -> None:
        """Read weights and settings into the model, and the optimiser's state where the file has it."""
        checkpoint = model.io.read_checkpoint(path, caffe_pretrain, norm_eps)
        self.faster_rcnn.adopt(checkpoint)
        self.restore(checkpoint)

    def restore(self, checkpoint: model.io.Checkpoint) -> None:
        """Take up the optimiser's and the meters' state from a checkpoint."""
        if "optimizer" in checkpoint.extras:
            self.optimizer.load_state_dict(checkpoint.extras["optimizer"])
            self.meters.follow(self.faster_rcnn)
            self.meters.load_state_dict(checkpoint.extras["meters"])
