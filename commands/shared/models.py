"""The model that the options ask for: a trained one, a new one, or one to fine-tune."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from .. import data, model, utils
from .runs import find_checkpoint

SETTINGS = ("min_size", "max_size", "anchor_scales", "ratios", "use_drop", "caffe_pretrain")  # of a constructor
ATTRIBUTES = ("nms_thresh", "max_detections", "tile")
DETECTIONS_PER_OBJECT = 2  # leaves a crowded image's false alarms room, so that they push out no object


def device_of(config: utils.Config) -> torch.device:
    try:
        name = "cpu" if (config.device, config.precision) == ("auto", "int8") else config.device
        device = model.engine.choose_device(name)
    except ValueError as error:
        raise utils.UsageError(f"--device: {error}") from None
    if config.precision == "int8" and device.type != "cpu":
        raise utils.UsageError("--precision=int8 runs only with --device=cpu")
    if config.precision == "int8" and config.plain:
        raise utils.UsageError("--plain has no int8; leave out one of them")
    return device


def set_to_run(net: model.FasterRCNN, config: utils.Config, device: torch.device) -> model.FasterRCNN:
    net.runtime.precision, net.runtime.plain = config.precision, config.plain
    with model.engine.advising(f"{device} has no room for the model; free its memory, or use --device=cpu"):
        return net.to(device)


def load_model(config: utils.Config, path: str, device: torch.device) -> model.FasterRCNN:
    names = ("min_size", "max_size", "caffe_pretrain", "ratios", "anchor_scales", "norm_eps", *ATTRIBUTES)
    net = model.FasterRCNN.load(path, "cpu", class_names=config.classes, **options_set(config, names))
    return set_to_run(net, config, device)


def new_model(config: utils.Config, class_names: Sequence[str]) -> model.FasterRCNN:
    settings = settings_of(config, config.backbone)
    pretrained = (
        config.caffe_pretrain_path if config.caffe_pretrain_path and settings["caffe_pretrain"] else config.pretrained
    )
    family, _, member = config.backbone.partition("/")
    settings |= {"name": member} if member else {}
    net = model.BACKBONES[family](len(class_names), class_names=class_names, pretrained=pretrained, **settings)
    vars(net).update(options_set(config, ATTRIBUTES))
    return net


def untrained_model(config: utils.Config, class_names: Sequence[str]) -> model.FasterRCNN:
    """For its anchors and its resizing alone: its weights are whatever was in memory."""
    with model.io.weights_to_be_replaced(True):
        return new_model(replace(config, pretrained=False, caffe_pretrain_path=None), class_names or ["object"])


def fine_tuned_model(config: utils.Config, class_names: Sequence[str]) -> model.FasterRCNN:
    """The detector at --load-path, with new outputs wherever the classes or the anchors differ."""
    path = find_checkpoint(config)[0]
    checkpoint = model.io.read_checkpoint(path, config.caffe_pretrain, config.norm_eps)
    if "backbone" in config.given and config.backbone != checkpoint.backbone:
        raise utils.UsageError(f"--backbone={config.backbone}, but {path} holds a {checkpoint.backbone} detector")
    changes = settings_of(config, checkpoint.backbone) | options_set(config, ATTRIBUTES)
    listed = config.classes is not None
    return model.io.fine_tuned(checkpoint, class_names, data.find_class, named_in_order=listed, **changes)


def make_room_for(dataset: data.Dataset, net: model.FasterRCNN, config: utils.Config) -> None:
    """A cap on detections that the user did not choose never cuts what an image of the data holds."""
    if config.max_detections is None and net.max_detections is not None:
        most = int(dataset.object_counts.max(initial=0))
        net.max_detections = max(net.max_detections, DETECTIONS_PER_OBJECT * most)


def keep_proposals(net: model.FasterRCNN, count: int) -> None:
    """So many in prediction. The other counts rise to it where they are lower."""
    layer = net.get_submodule("rpn.proposal_layer")
    others = ("n_train_pre_nms", "n_train_post_nms", "n_test_pre_nms")
    vars(layer).update({name: max(getattr(layer, name), count) for name in others}, n_test_post_nms=count)


def settings_of(config: utils.Config, backbone: str | None) -> dict[str, Any]:
    settings = options_set(config, SETTINGS)
    if config.caffe_pretrain_path:
        settings.setdefault("caffe_pretrain", True)
    if backbone != "vgg16":
        for name in ("use_drop", "caffe_pretrain"):
            if settings.pop(name, False):
                raise utils.UsageError(f"{utils.flag(name)} applies only to vgg16")
    return settings


def options_set(config: utils.Config, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(config, name) for name in names if getattr(config, name) is not None}
