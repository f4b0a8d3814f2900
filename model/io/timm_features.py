"""A network of timm's that returns its feature maps, with ImageNet weights that we find and read ourselves."""

import logging
import re
from typing import Any

from torch import Tensor

from ..ops import first_line
from .files import CheckpointError, read_tensors
from .pretrained import Pretrained, locate


def timm_features(name: str, source: Pretrained) -> Any:
    try:
        import timm
    except ImportError:
        raise ValueError(f"the backbone timm/{name} needs the timm extra: pip install timm") from None
    # timm also takes addresses and folders, which a checkpoint must not be able to send it to.
    if not re.fullmatch(r"[\w.-]+", name) or not timm.is_model(name):
        raise ValueError(f"timm has no model named {name!r}; timm.list_pretrained() lists them")
    path = weights_file(timm, name, source) if source else None
    saved = read_tensors(path) if path else None
    overlay = None if saved is None else {"state_dict": dict(saved)}
    builder_log = logging.getLogger("timm.models._builder")
    was_disabled, builder_log.disabled = builder_log.disabled, True  # it would warn of the classifier that is left out
    try:
        net = timm.create_model(name, bool(source), pretrained_cfg_overlay=overlay, features_only=True)
    except RuntimeError as error:
        raise ValueError(f"timm cannot build the feature maps of {name}: {first_line(error)}") from error
    finally:
        builder_log.disabled = was_disabled
    # For some networks timm passes over whatever is missing, so the first layer is looked for in the file.
    if saved is not None and not any(is_same(value, next(net.parameters())) for value in saved.values()):
        raise CheckpointError(f"{path}: does not hold the ImageNet weights of timm/{name}")
    return net


def is_same(saved: object, weight: Tensor) -> bool:
    return isinstance(saved, Tensor) and saved.float().equal(weight)


def weights_file(timm: Any, name: str, source: Pretrained) -> str:
    config = timm.get_pretrained_cfg(name)
    if source is True and not (config and config.hf_hub_id):
        raise CheckpointError(f"timm/{name} has no weights on huggingface.co; give --pretrained=PATH or false")
    return locate(source, config.hf_hub_id if config else "")
