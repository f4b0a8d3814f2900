"""The learning rate at each step, as a share of the one that was asked for."""

import math

from ..options.config import Config


def lr_factor(config: Config, step: int, steps_per_epoch: int) -> float:
    """`step` counts from 0."""
    if config.schedule == "cosine":
        factor = (1 + math.cos(math.pi * step / (config.epoch * steps_per_epoch))) / 2
    else:
        factor = config.lr_decay if step // steps_per_epoch >= round(config.epoch * 10 / 14) else 1.0
    warmup_steps = config.warmup * steps_per_epoch
    return factor * (step + 1) / warmup_steps if step + 1 < warmup_steps else factor
