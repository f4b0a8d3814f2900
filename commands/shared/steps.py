"""Handing batches to the trainer: one step's arguments, and a validation split's losses."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from .. import data, model, trainer, utils
from .datasets import resized_sizes

MOST_VALIDATED = 50  # images or crops whose losses are taken


def step_arguments(net: model.FasterRCNN, batch: data.Batch, run_seed: int, step: int) -> tuple[Any, ...]:
    """It also seeds the step, which makes the samples of a resumed run those of an unbroken one."""
    seed = hash((run_seed, step, utils.rank()))
    (torch.cuda.manual_seed if net.device.type == "cuda" else torch.default_generator.manual_seed)(seed)
    images = [torch.from_numpy(example.image) for example in batch.examples]
    sizes, scales = [example.size for example in batch.examples], [example.scale for example in batch.examples]
    with model.engine.advising(f"{net.device} has no room for a batch of images; lower --batch-size"):
        imgs = net.preprocessor(images, sizes, net.canvas_size(batch.canvas), net.device)
    return imgs, batch.bboxes, batch.labels, scales, sizes, batch.crowds


@torch.no_grad()
def validation_losses(
    learner: trainer.FasterRCNNTrainer, training: data.Batches, val: data.Dataset
) -> dict[str, float]:
    """As training computes them, on the same images, crops and samples each time."""
    net, count = learner.faster_rcnn.train(), min(len(val), MOST_VALIDATED)
    batches = replace(
        training,
        dataset=val,
        indices=np.linspace(0, len(val) - 1, count).round().astype(int),
        sizes=resized_sizes(net, val),
        augmentation=data.Augmentation(flip=False),
        repeats=min(training.repeats, MOST_VALIDATED // count) if net.tile else 1,
    )
    steps = (step_arguments(net, batch, training.seed, step) for step, batch in enumerate(batches.epoch(0)))
    losses = torch.stack([torch.stack(learner(*arguments)) for arguments in steps])
    learner.reset_meters()
    means = np.mean(utils.gather(losses.tolist()), 0).tolist()
    return {f"val_{name}": mean for name, mean in zip(trainer.LossTuple._fields, means, strict=True)}
