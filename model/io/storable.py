"""A model that describes itself in a checkpoint, and is rebuilt from one."""

import inspect
import logging
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..engine import Network, choose_device
from ..engine.network import uncompiled
from .checkpoint import Checkpoint, read_checkpoint
from .files import CheckpointError
from .foreign import ANCHORS, place_fc7
from .pretrained import weights_to_be_replaced

BACKBONES: dict[str, Any] = {}  # each subclass that names a `backbone`
# Attributes that a user may set after construction, by the path of their module.
TUNABLE = {
    "": ("nms_thresh", "max_detections", "tile", "best_thresh"),
    "rpn.proposal_layer": (
        *("nms_thresh", "min_size"),
        *("n_train_pre_nms", "n_train_post_nms", "n_test_pre_nms", "n_test_post_nms"),
    ),
}
GEOMETRY = ("kernel_size", "stride", "padding", "dilation", "roi_size", "spatial_scale", "feat_stride")

log = logging.getLogger("frcnn")


class Storable(Network):
    backbone: str | None = None  # the name under which checkpoints rebuild the model; "family/member" for one of many
    early_layers: tuple[str, ...] = ()  # the prefixes of the parameters that keep their ImageNet values
    best_thresh: float | None = None  # the score threshold of the best F1, once `train` has scored these weights

    def __init_subclass__(cls) -> None:
        if name := vars(cls).get("backbone"):
            BACKBONES[name] = cls

    def __init__(self, precision: str):
        super().__init__(precision)
        self.architecture: dict[str, Any] = {}
        self.trained_on: frozenset[str] = frozenset()  # the images' fingerprints, so that none is ever scored
        self._as_built = ""

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | torch.device = "auto",
        precision: str = "auto",
        min_size: int | None = None,
        max_size: int | None = None,
        *,
        class_names: Sequence[str] | None = None,
        caffe_pretrain: bool | None = None,
        ratios: Sequence[float] | None = None,
        anchor_scales: Sequence[float] | None = None,
        norm_eps: float | None = None,
        nms_thresh: float | None = None,
        max_detections: int | None = None,
        tile: int | None = None,
    ) -> Self:
        """The model in a checkpoint of ours, of simple-faster-rcnn-pytorch or of torchvision, in evaluation mode.

        The keywords supply what another project's file does not record; whatever is left to assume is logged.
        """
        checkpoint = read_checkpoint(path, caffe_pretrain, norm_eps)
        if class_names is not None:
            checkpoint.name_classes(class_names)
        checkpoint.describe_anchors(ratios, anchor_scales)
        changes = {
            "min_size": min_size,
            "max_size": max_size,
            "nms_thresh": nms_thresh,
            "max_detections": max_detections,
            "tile": tile,
        }
        net = build(checkpoint, cls, **changes)
        net.runtime.precision = precision
        return net.to(choose_device(device)).eval()

    @property
    def class_names(self) -> Sequence[str] | None:
        """None where the classes have no names, or the head that they named has been replaced."""
        return self._class_names if len(self._class_names) == self.n_class - 1 else None

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        if names is not None and len(names) != self.n_class - 1:
            raise ValueError(f"{len(names)} class names were given for {self.n_class - 1} classes")
        self._class_names = () if names is None else tuple(map(str, names))

    @property
    def label_names(self) -> Sequence[str]:
        """What to show for each label: its class's name, or else its number."""
        return self.class_names or tuple(map(str, range(self.n_class - 1)))

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments that would build this model, as plain values."""
        sizes = {"min_size": self.preprocessor.min_size, "max_size": self.preprocessor.max_size}
        return plain({"n_fg_class": self.n_class - 1, "class_names": self.class_names, **sizes, **self.architecture})

    def built_with(self, **arguments: Any) -> None:
        """A backbone's constructor ends by noting its own arguments."""
        self.architecture = arguments
        self._as_built = "\n".join(self._blueprint())

    def freeze_early_layers(self) -> None:
        for parameter in self._early_parameters():
            parameter.requires_grad_(False)

    def checkpoint(self) -> Checkpoint:
        """Its tensors are the model's own, not copies."""
        attributes = {
            path: plain({name: getattr(module, name) for name in names}) for path, module, names in self._tunable()
        }
        frozen = not any(parameter.requires_grad for parameter in self._early_parameters())
        state = {uncompiled(key): value for key, value in self.state_dict().items()}
        described = attributes, self._anchors(), frozen, self._edited(), sorted(self.trained_on)
        return Checkpoint("", self.backbone, self.settings, state, *described)

    def adopt(self, checkpoint: Checkpoint) -> None:
        """Take a checkpoint's weights, class names, image sizes and thresholds, or refuse it and change nothing."""
        source, settings = checkpoint.source, checkpoint.settings
        # Weights fit a model with other anchors or another normalisation, and then give wrong boxes.
        for name, own in self.architecture.items():
            if not np.array_equal(saved := settings.get(name, own), own):
                raise CheckpointError(f"{source}: needs a model with {name}={saved}; FasterRCNN.load builds one")
        if checkpoint.anchors is not None and plain(checkpoint.anchors) != plain(self._anchors() or {}):
            raise CheckpointError(f"{source}: was trained with other anchors, or another stride, than this model has")
        if self.class_names is not None:
            checkpoint.name_classes(self.class_names)
        with self.runtime.lock:
            self._take(checkpoint, assign=False)
        state_assumptions(checkpoint, self, given=set(ANCHORS))  # whoever built the model chose those

    def _take(self, checkpoint: Checkpoint, assign: bool) -> None:
        state, expected, settings = checkpoint.model, self.state_dict(), checkpoint.settings
        keys = {uncompiled(key): key for key in expected}
        wrong = sorted(state.keys() ^ keys.keys()) or [k for k in state if state[k].shape != expected[keys[k]].shape]
        if wrong:
            anchors = "; give its ratios and anchor_scales (--ratios, --anchor-scales)"
            hint = anchors if wrong[0].startswith(("rpn.score", "rpn.loc")) and checkpoint.assumed else ""
            raise CheckpointError(
                f"{checkpoint.source}: does not fit the model, starting with the tensor {wrong[0]}{hint}"
            )
        self.load_state_dict(
            {keys[k]: v.to(expected[keys[k]].dtype).contiguous() for k, v in state.items()}, assign=assign
        )
        self.trained_on, self.best_thresh = frozenset(checkpoint.trained_on), None
        self.class_names = settings.get("class_names") or self.class_names
        self.preprocessor.set_sizes(settings.get("min_size"), settings.get("max_size"))
        for path, module, names in self._tunable():
            saved = checkpoint.attributes.get(path, {})
            vars(module).update({name: saved[name] for name in names if name in saved})

    def _tunable(self) -> list[tuple[str, torch.nn.Module, list[str]]]:
        modules = {uncompiled(f"{path}.").removesuffix("."): module for path, module in self.named_modules()}
        found = [(path, modules[path]) for path in TUNABLE if path in modules]
        return [(path, module, [name for name in TUNABLE[path] if hasattr(module, name)]) for path, module in found]

    def _anchors(self) -> dict[str, Any] | None:
        base, stride = (getattr(self.rpn, name, None) for name in ("anchor_base", "feat_stride"))
        return plain({"anchor_base": base.cpu(), "feat_stride": stride}) if isinstance(base, Tensor) else None

    def _early_parameters(self) -> list[Tensor]:
        return [p for name, p in self.stored_parameters() if name.startswith(self.early_layers)]

    def _blueprint(self) -> list[str]:
        """What a state dict does not show of each layer."""
        layers = {uncompiled(f"{path}."): module for path, module in self.named_modules(remove_duplicate=False) if path}
        return [
            f"{path[:-1]} {type(layer).__name__} {[getattr(layer, name, None) for name in GEOMETRY]}"
            for path, layer in layers.items()
        ]

    def _edited(self) -> list[str]:
        changed = set(self._blueprint()) ^ set(self._as_built.splitlines()) if self._as_built else set()
        return sorted({line.split()[0] for line in changed})


def build(checkpoint: Checkpoint, wanted: Any = Storable, new_weights: Any = None, **changes: Any) -> Any:
    """The checkpoint's model, as the class `wanted` if that derives from it, with the `changes` that are not None.

    `new_weights(net)` may give a state dict in place of the checkpoint's, from the newly initialised model.
    """
    source, own = checkpoint.source, BACKBONES.get((checkpoint.backbone or "").partition("/")[0])
    if own is None:
        raise CheckpointError(f"{source}: holds a model of custom parts; build it, then use the trainer's load")
    if not (issubclass(own, wanted) or issubclass(wanted, own)):
        raise ValueError(f"{source} holds a {own.__name__}, not a {wanted.__name__}; FasterRCNN.load opens both")
    kind = wanted if issubclass(wanted, own) else own
    with torch.device("cpu"), weights_to_be_replaced(kind is own and new_weights is None):
        net = construct(kind, {**checkpoint.settings, "pretrained": False})
    if edited := sorted(set(checkpoint.edited) ^ set(net._edited())):
        raise CheckpointError(
            f"{source}: its {edited[0]} is not a {kind.__name__}'s; build it, then use the trainer's load"
        )

    checkpoint.model = place_fc7(checkpoint.model, net.architecture.get("use_drop"))
    if new_weights is not None:
        checkpoint.model = new_weights(net)
    net._take(checkpoint, assign=True)
    if checkpoint.anchors is not None:  # the RPN may have been replaced by one with others
        net.rpn.anchor_base = torch.tensor(checkpoint.anchors["anchor_base"], dtype=torch.float32)
    if checkpoint.frozen:
        net.freeze_early_layers()
    given = {name: value for name, value in changes.items() if value is not None}
    net.preprocessor.set_sizes(given.get("min_size"), given.get("max_size"))
    vars(net).update({name: given[name] for name in TUNABLE[""] if name in given})
    state_assumptions(checkpoint, net, set(given))
    return net


def construct(kind: Any, settings: dict[str, Any]) -> Any:
    """A user's subclass may fix some of the arguments itself."""
    accepted = inspect.signature(kind).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    return kind(**{name: value for name, value in settings.items() if takes_any or name in accepted})


def state_assumptions(checkpoint: Checkpoint, net: Storable, given: set[str]) -> None:
    defaults = net.settings | {name: getattr(net, name, None) for name in TUNABLE[""]}
    assumed = {name: defaults[name] if value is None else value for name, value in checkpoint.assumed.items()}
    if stated := [f"{name}={value}" for name, value in assumed.items() if name not in given]:
        log.warning(f"{checkpoint.source} does not record these, so give any that is wrong: {', '.join(stated)}")


def plain(values: dict[str, Any]) -> dict[str, Any]:
    """Without NumPy's numbers, which `weights_only` would refuse."""
    return {name: np.asarray(value).tolist() for name, value in values.items()}
