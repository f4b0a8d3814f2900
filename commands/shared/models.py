"""The model that the options ask for: a trained one, a new one, or one to fine-tune."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import data, model, utils
from .console import say
from .runs import find_checkpoint

SETTINGS = ("min_size", "max_size", "anchor_scales", "ratios", "use_drop", "caffe_pretrain")
HEAD_OUTPUTS, RPN_OUTPUTS = ("head.score", "head.cls_loc"), ("rpn.score", "rpn.loc")


def device_of(config: utils.Config) -> torch.device:
    try:
        device = model.choose_device("cpu" if (config.device, config.precision) == ("auto", "int8") else config.device)
    except ValueError as error:
        raise utils.UsageError(f"--device: {error}") from None
    if config.precision == "int8" and device.type != "cpu":
        raise utils.UsageError("--precision=int8 runs only with --device=cpu")
    return device


def load_model(config: utils.Config, path: str, device: torch.device) -> model.FasterRCNN:
    settings = (device, config.precision, config.min_size, config.max_size)
    return model.FasterRCNN.load(path, *settings, class_names=config.classes, caffe_pretrain=config.caffe_pretrain)


def settings_of(config: utils.Config, backbone: str | None) -> dict[str, Any]:
    settings = {name: getattr(config, name) for name in SETTINGS if getattr(config, name) is not None}
    if config.caffe_pretrain_path:
        settings.setdefault("caffe_pretrain", True)
    if backbone != "vgg16":
        for name in ("use_drop", "caffe_pretrain"):
            if settings.pop(name, False):
                raise utils.UsageError(f"{utils.flag(name)} applies only to vgg16")
    return settings | {"precision": config.precision}


def new_model(config: utils.Config, class_names: Sequence[str]) -> model.FasterRCNN:
    settings = settings_of(config, config.backbone)
    pretrained = (
        config.caffe_pretrain_path if config.caffe_pretrain_path and settings["caffe_pretrain"] else config.pretrained
    )
    return model.BACKBONES[config.backbone](
        len(class_names), class_names=class_names, pretrained=pretrained, **settings
    )


def fine_tuned_model(config: utils.Config, class_names: Sequence[str]) -> model.FasterRCNN:
    """The detector at --load-path, with new output layers wherever the classes or the anchors differ."""
    path = find_checkpoint(config)[0]
    checkpoint = model.read_checkpoint(path, caffe_pretrain=config.caffe_pretrain)
    if "backbone" in config.given and config.backbone != checkpoint.backbone:
        raise utils.UsageError(f"--backbone={config.backbone}, but {path} holds a {checkpoint.backbone} detector")
    fresh: list[str] = []
    known = [data.class_key(name) for name in checkpoint.settings["class_names"] or ()]
    wanted = [data.class_key(name) for name in class_names]
    if sorted(known) == sorted(wanted):
        rows = [0, *(known.index(key) + 1 for key in wanted)]
        for key, value in checkpoint.model.items():
            if key.startswith(HEAD_OUTPUTS):
                checkpoint.model[key] = value.unflatten(0, (len(rows), -1))[rows].flatten(0, 1)
    else:
        fresh += HEAD_OUTPUTS
        say(f"{path} has other classes: its shared weights are kept, and the head's output layers start anew")
    anchors = checkpoint.build().architecture
    if any(getattr(config, name) not in (None, tuple(anchors[name])) for name in ("anchor_scales", "ratios")):
        fresh += RPN_OUTPUTS
        say(f"{path} has other anchors: the RPN's output layers start anew")
    settings = settings_of(config, checkpoint.backbone)
    return checkpoint.build(fresh, n_fg_class=len(class_names), class_names=class_names, **settings)
