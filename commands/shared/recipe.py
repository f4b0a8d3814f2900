"""`--recipe=auto`: the options that follow from the training split and the device. docs/method.md gives the rules."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import data, model, utils
from .anchors import cannot_be_served, fit_anchors
from .datasets import Objects, tiles_per_image
from .models import untrained_model

LEAST_SIDES = {0.1: 28, 0.5: 44}  # images are scaled so that these quantiles of the boxes reach these sides
LEAST_PIXELS, MOST_PIXELS = 320 * 416, 640 * 832  # of a resized image
MOST_ENLARGEMENT = 2
LONG_SHARE = 0.95  # of the images reach the chosen short side before their long side meets its limit
TILE = 512
LEAST_UPDATES, LEAST_EPOCHS = 1400, 5
UPDATES_PER_EPOCH = 250  # at least, since each epoch ends in a validation and a checkpoint
LARGEST_BATCH = 4  # a CPU uses it only where that leaves enough updates
PROPOSALS_PER_OBJECT, LEAST_PROPOSALS, MOST_PROPOSALS = 6, 100, 2000
WARMUP_SHARE = 0.06


def chosen_for(dataset: data.Dataset, config: utils.Config, device: torch.device) -> tuple[utils.Config, list[str]]:
    """The options with the recipe's choices for those that were not given, and the names of these."""
    names: list[str] = []

    def choose(**choices: Any) -> None:
        nonlocal config
        free = {name: value for name, value in choices.items() if name not in config.given}
        config = replace(config, **free)
        names.extend(free)

    if not config.load_path:
        choose(backbone="resnet18-fpn")
        if config.pretrained is False:
            choose(backbone_lr=1.0)
    if not config.given & {"min_size", "max_size"}:
        no_tiles = {"tile": 0} if config.load_path else {}  # or the checkpoint's would stay
        choose(**no_tiles | image_size(dataset, config))
    choose(proposals=proposal_count(dataset, config.tile))
    affordable = LEAST_EPOCHS * len(dataset) // (2 * LEAST_UPDATES) if device.type == "cpu" else LARGEST_BATCH
    choose(batch_size=min(max(affordable, 1), LARGEST_BATCH))

    per_step = config.batch_size * utils.world_size()
    cover = len(dataset) * tiles_per_image(dataset, config.tile)
    views = max(LEAST_UPDATES * min(per_step, LARGEST_BATCH), LEAST_EPOCHS * len(dataset))  # images or crops
    per_epoch = cover if "epoch" in config.given else min(max(cover, UPDATES_PER_EPOCH * per_step), views / 2)
    choose(repeats=max(1, round(per_epoch / len(dataset))))
    choose(epoch=max(1, round(views / ((config.repeats or 1) * len(dataset)))))
    choose(warmup=round(WARMUP_SHARE * config.epoch, 2))
    return config, names


def image_size(dataset: data.Dataset, config: utils.Config) -> dict[str, int]:
    """The least that leaves small objects large enough, or tiles where that would be too much."""
    objects, sizes = Objects.of(dataset), dataset.sizes
    short, pixels = sizes.min(1), sizes.prod(1)
    aspect = sizes.max(1) / short
    shares = np.sqrt((objects.bbox[:, 2:] - objects.bbox[:, :2]).prod(1)) / short[objects.image]  # of the short side
    quantile = partial(np.quantile, shares, weights=objects.weight, method="inverted_cdf")
    wanted = max(side / quantile(share) for share, side in LEAST_SIDES.items()) if len(shares) else 0
    least, most = (math.sqrt(limit / np.median(aspect)) for limit in (LEAST_PIXELS, MOST_PIXELS))
    if config.tile or (wanted > 1.25 * most and np.median(pixels) > 1.5 * MOST_PIXELS and "tile" not in config.given):
        return {"tile": TILE, "min_size": config.tile or TILE, "max_size": config.tile or TILE}
    min_size = whole_cells(max(least, min(wanted, most, MOST_ENLARGEMENT * np.median(short))))
    return {"min_size": min_size, "max_size": whole_cells(min_size * np.quantile(aspect, LONG_SHARE), math.ceil)}


def whole_cells(side: float, rounding: Any = round) -> int:
    """A pyramid pads to a multiple of 32 pixels, so those cost no more."""
    return 32 * max(1, rounding(side / 32))


def proposal_count(dataset: data.Dataset, tile: int | None) -> int:
    in_view = dataset.object_counts * (np.minimum(tile / dataset.sizes, 1).prod(1) if tile else 1)
    wanted = PROPOSALS_PER_OBJECT * in_view.max() * (2 if tile else 1)  # objects are not spread evenly over tiles
    return int(np.clip(math.ceil(wanted / 50) * 50, LEAST_PROPOSALS, MOST_PROPOSALS))


def what_will_serve(fit: dict[str, Any], net: model.FasterRCNN, dataset: data.Dataset) -> list[str]:
    """Where no anchors suit the model, the options with which some would."""
    if not cannot_be_served(fit):
        return []
    config, _ = chosen_for(dataset, utils.Config.of(recipe="auto"), torch.device("cpu"))
    other = fit_anchors(untrained_model(config, dataset.class_names), dataset, config)
    problem = f"no anchors serve {net.backbone} on these boxes: the best cover {fit['best_coverage']:.0%}"
    if cannot_be_served(other):
        return [f"{problem}; half are under {other['box_sides'][1]} pixels at best, so enlarge the images first"]
    sizes = {"tile": config.tile} if config.tile else {"min_size": config.min_size}
    choices = utils.spelled({"backbone": config.backbone, **sizes})
    return [f"{problem}; --recipe=auto alone chooses {choices}, which covers {other['coverage']:.0%}"]
