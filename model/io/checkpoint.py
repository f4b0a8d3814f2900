"""Checkpoints: tensors and plain values from which a model is rebuilt. The format is described in docs/files.md."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ..engine.network import uncompiled
from . import foreign
from .files import CheckpointError, read_tensors

FORMAT_VERSION = 3  # version 2 lacks only attributes whose defaults are how it behaved
ENTRIES = ("backbone", "settings", "attributes", "anchors", "frozen", "edited", "trained_on", "model")


@dataclass
class Checkpoint:
    source: str
    backbone: str | None
    settings: dict[str, Any]  # arguments of the model's constructor
    model: dict[str, Tensor]
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)  # set after construction, by module
    anchors: dict[str, Any] | None = None  # the RPN's `anchor_base` and `feat_stride`
    frozen: bool = True  # the early layers
    edited: list[str] = field(default_factory=list)  # layers that are not as the backbone's class builds them
    trained_on: list[str] = field(default_factory=list)  # the fingerprints of its training images
    extras: dict[str, Any] = field(default_factory=dict)  # what a trainer or a run stored beside the model
    assumed: dict[str, Any] = field(default_factory=dict)  # what another project's file leaves out; None for a default

    def content(self) -> dict[str, Any]:
        """What `torch.save` is given."""
        return {"format_version": FORMAT_VERSION, **{name: getattr(self, name) for name in ENTRIES}, **self.extras}

    def name_classes(self, names: Sequence[str]) -> None:
        known, count = self.settings.get("class_names"), self.settings["n_fg_class"]
        if known is not None and "class_names" not in self.assumed and list(known) != list(names):
            raise CheckpointError(f"{self.source}: already names its classes: {', '.join(known)}")
        if len(names) != count:
            raise CheckpointError(f"{self.source}: has {count} classes, but {len(names)} were named")
        self.settings["class_names"] = list(names)
        self.assumed.pop("class_names", None)

    def describe_anchors(self, ratios: Sequence[float] | None, anchor_scales: Sequence[float] | None) -> None:
        """Supply what another project's file lacks. Ours know their anchors, and weights fit no others."""
        for name, given in (("ratios", ratios), ("anchor_scales", anchor_scales)):
            if given is None:
                continue
            if list(self.settings.setdefault(name, given)) != list(given):
                raise CheckpointError(f"{self.source}: was trained with {name}={self.settings[name]}")
            self.assumed.pop(name, None)


def read_checkpoint(
    path: str | os.PathLike[str], caffe_pretrain: bool | None = None, norm_eps: float | None = None
) -> Checkpoint:
    """Open our file, simple-faster-rcnn-pytorch's or torchvision's, or torchvision's COCO weights by name."""
    source = os.fspath(path)
    by_name = source in foreign.COCO_WEIGHTS and not os.path.isfile(source)
    content = foreign.download_coco(source) if by_name else read_tensors(source)
    if "format_version" not in content:
        backbone, settings, state, assumed = foreign.convert(content, source, caffe_pretrain, norm_eps)
        return Checkpoint(source, backbone, settings, state, assumed={} if by_name else assumed)

    content = migrated(content, source)
    try:
        entries = {name: content.pop(name) for name in ENTRIES}
    except KeyError as error:
        raise CheckpointError(f"{source}: the checkpoint lacks its {error} entry") from None
    checkpoint = Checkpoint(source, **entries, extras=content)
    if caffe_pretrain not in (None, checkpoint.settings.get("caffe_pretrain", False)):
        raise CheckpointError(f"{source}: was not trained with caffe_pretrain={caffe_pretrain}")
    if norm_eps is not None:
        raise CheckpointError(f"{source}: has its norms folded already; norm_eps is for torchvision's files")
    return checkpoint


def migrated(content: dict[str, Any], source: str) -> dict[str, Any]:
    version = content.pop("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise CheckpointError(
            f"{source}: has format version {version}, and this release reads up to {FORMAT_VERSION}: upgrade"
        )
    if version == 1:  # its models always froze their early layers, and kept torch.compile's prefix
        content |= {"anchors": None, "frozen": True, "edited": [], "trained_on": []}
        if "model" in content:
            content["model"] = {uncompiled(key): value for key, value in content["model"].items()}
    return content
