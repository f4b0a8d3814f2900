"""Checkpoints: tensors and plain values from which a model is rebuilt. The format is described in docs/files.md."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import foreign
from .faster_rcnn import FasterRCNN
from .files import CheckpointError, read_tensors
from .resnet_fpn import FasterRCNNResNet50FPN
from .vgg16 import FasterRCNNVGG16

FORMAT_VERSION = 1
BACKBONES: dict[Any, Any] = {model.backbone: model for model in (FasterRCNNVGG16, FasterRCNNResNet50FPN)}
# Attributes that a user may set after construction, by the path of their module.
TUNABLE = {
    "": ("nms_thresh", "max_detections"),
    "rpn.proposal_layer": (
        *("nms_thresh", "min_size"),
        *("n_train_pre_nms", "n_train_post_nms", "n_test_pre_nms", "n_test_post_nms"),
    ),
}


def checkpoint_of(net: FasterRCNN) -> dict[str, Any]:
    """What `torch.save` needs to store the model. The tensors are the model's own, not copies."""
    settings = {
        "n_fg_class": net.n_class - 1,
        "class_names": net.class_names,
        "min_size": net.preprocessor.min_size,
        "max_size": net.preprocessor.max_size,
        **net.architecture,
    }
    tunable = TUNABLE if net.backbone else {}
    attributes = {path: {name: getattr(net.get_submodule(path), name) for name in tunable[path]} for path in tunable}
    return {
        "format_version": FORMAT_VERSION,
        "backbone": net.backbone,
        "settings": {name: np.asarray(value).tolist() for name, value in settings.items()},  # no NumPy numbers
        "attributes": {path: {k: np.asarray(v).tolist() for k, v in own.items()} for path, own in attributes.items()},
        "model": dict(net.state_dict()),
    }


@dataclass
class Checkpoint:
    source: str
    backbone: str | None
    settings: dict[str, Any]  # arguments of the model's constructor
    model: dict[str, Tensor]
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)  # what a trainer or a run stored beside the model

    def build(self, fresh: Sequence[str] = (), **overrides: Any) -> FasterRCNN:
        """The model, with any settings overridden that are not None. The layers named in `fresh` start anew."""
        if self.backbone not in BACKBONES:
            raise CheckpointError(
                f"{self.source}: holds a model of custom parts; build it, then use the trainer's load"
            )
        settings = self.settings | {name: value for name, value in overrides.items() if value is not None}
        with torch.device("cpu" if fresh else "meta"):  # no time is spent on weights that are about to be replaced
            net = BACKBONES[self.backbone](pretrained=False, **settings)
        state = (
            foreign.place_fc7(self.model, settings.get("use_drop", False)) if self.backbone == "vgg16" else self.model
        )
        new = {key: value for key, value in net.state_dict().items() if key.rpartition(".")[0] in fresh}
        self.load_into(net, state | new, assign=True)
        for path, values in self.attributes.items():
            vars(net.get_submodule(path)).update({name: values[name] for name in TUNABLE[path] if name in values})
        return net

    def require_architecture(self, net: FasterRCNN) -> None:
        """Weights fit a model with other anchors or another normalisation, and then give wrong boxes."""
        for name, own in net.architecture.items():
            if not np.array_equal(saved := self.settings.get(name, own), own):
                raise CheckpointError(f"{self.source}: needs a model with {name}={saved}; FasterRCNN.load builds one")

    def load_into(self, net: nn.Module, state: dict[str, Tensor] | None = None, assign: bool = False) -> None:
        state, expected = state or self.model, net.state_dict()
        wrong = sorted(state.keys() ^ expected.keys()) or [k for k in state if state[k].shape != expected[k].shape]
        if wrong:
            raise CheckpointError(f"{self.source}: does not fit the model, starting with the tensor {wrong[0]}")
        net.load_state_dict({k: v.to(expected[k].dtype).contiguous() for k, v in state.items()}, assign=assign)


def read_checkpoint(
    path: str | os.PathLike[str], class_names: Sequence[str] | None = None, caffe_pretrain: bool | None = None
) -> Checkpoint:
    """Open our file, the reference's or torchvision's, or torchvision's COCO weights by name."""
    source = os.fspath(path)
    if source in foreign.COCO_WEIGHTS and not os.path.isfile(source):
        content = foreign.download_coco(source)
    else:
        content = read_tensors(source)
    if "format_version" not in content:
        backbone, settings, state = foreign.convert(content, source, caffe_pretrain)
        if class_names is not None and len(class_names) != settings["n_fg_class"]:
            raise CheckpointError(f"{source}: has {settings['n_fg_class']} classes, but {len(class_names)} were named")
        return Checkpoint(source, backbone, settings | ({"class_names": class_names} if class_names else {}), state)

    if (version := content.pop("format_version")) != FORMAT_VERSION:
        raise CheckpointError(
            f"{source}: has format version {version}, and this release reads {FORMAT_VERSION}: upgrade"
        )
    try:
        parts = [content.pop(key) for key in ("backbone", "settings", "model", "attributes")]
    except KeyError as error:
        raise CheckpointError(f"{source}: the checkpoint lacks its {error} entry") from None
    checkpoint = Checkpoint(source, parts[0], parts[1], parts[2], parts[3], content)
    settings = checkpoint.settings
    if class_names is not None and settings["class_names"] not in (None, list(class_names)):
        raise CheckpointError(f"{source}: already names its classes: {', '.join(settings['class_names'])}")
    if caffe_pretrain not in (None, settings.get("caffe_pretrain", False)):
        raise CheckpointError(f"{source}: was not trained with caffe_pretrain={caffe_pretrain}")
    settings["class_names"] = class_names or settings["class_names"]
    return checkpoint
