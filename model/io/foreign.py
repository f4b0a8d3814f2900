"""Other projects' checkpoints in our terms: simple-faster-rcnn-pytorch's and torchvision's."""

import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import torch
from torch import Tensor
from torchvision.models import detection

from ..engine.network import uncompiled
from .files import CheckpointError
from .pretrained import fold_batch_norms, is_torchvision_filter

State = dict[str, Tensor]
Settings = dict[str, Any]

WRAPPERS = ("model", "state_dict", "model_state_dict")
ANCHORS, SIZES = ("ratios", "anchor_scales"), ("min_size", "max_size")
TORCHVISION_SCORES = "roi_heads.box_predictor.cls_score"

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
COCO_WEIGHTS = {
    "coco": detection.FasterRCNN_ResNet50_FPN_V2_Weights.COCO_V1,
    "coco-v1": detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1,
}
# torchvision's names, in today's spelling and in that of its first releases, to ours.
RENAMED = {
    r"backbone\.fpn\.(\w+\.\d)\.(weight|bias)$": r"extractor.fpn.\1.0.\2",
    r"backbone\.": "extractor.",
    r"rpn\.head\.conv\.1\.0\.": "rpn.conv2.",
    r"rpn\.head\.conv\.(0\.0\.)?": "rpn.conv1.",
    r"rpn\.head\.cls_logits": "rpn.score",
    r"rpn\.head\.bbox_pred": "rpn.loc",
    r"roi_heads\.box_head\.(fc6|5)": "head.classifier.0",
    r"roi_heads\.box_head\.fc7": "head.classifier.2",
    r"roi_heads\.box_head\.": "head.convs.",
    r"roi_heads\.box_predictor\.cls_score": "head.score",
    r"roi_heads\.box_predictor\.bbox_pred": "head.cls_loc",
}


def convert(
    content: dict[str, Any], source: str, caffe_pretrain: bool | None, norm_eps: float | None
) -> tuple[str, Settings, State, Settings]:
    """The backbone's name, the model's settings, its state dict, and what had to be assumed."""
    wrapped = [content[key] for key in WRAPPERS if isinstance(content.get(key), dict)]
    entries = wrapped[0] if wrapped else flattened(content)
    tensors = {uncompiled(str(key)): value for key, value in entries.items() if isinstance(value, Tensor)}
    if state := under_prefix(tensors, ("extractor.0.weight", "rpn.score.bias", "head.score.bias"), source):
        config = content["config"] if isinstance(content.get("config"), dict) else {}
        return "vgg16", *from_simple_faster_rcnn(state, source, config, caffe_pretrain)
    if state := under_prefix(tensors, ("backbone.body.layer4.2.conv3.weight", f"{TORCHVISION_SCORES}.bias"), source):
        return "resnet50-fpn", *from_torchvision(state, source, norm_eps)
    if "features.0.weight" in tensors or "layer1.0.conv1.weight" in tensors:
        network = "VGG16" if "features.0.weight" in tensors else "ResNet"
        raise CheckpointError(f"{source}: an ImageNet {network} classifier, not a detector; pass it as --pretrained")
    raise CheckpointError(f"{source}: not a Faster R-CNN of frcnn, simple-faster-rcnn-pytorch or torchvision")


def flattened(content: dict[str, Any]) -> dict[str, Any]:
    """A dict under any other key counts as a wrapper's prefix."""
    inner = {
        f"{key}.{name}": part
        for key, parts in content.items()
        if isinstance(parts, dict)
        for name, part in parts.items()
    }
    return content | inner


def under_prefix(tensors: State, marks: tuple[str, ...], source: str) -> State:
    """The model that has these keys, without the prefix that a wrapper gave them. Empty if there is none."""
    prefixes = [key.removesuffix(marks[0]) for key in tensors if key.endswith(marks[0])]
    prefixes = [prefix for prefix in prefixes if all(prefix + mark in tensors for mark in marks)]
    if len(prefixes) > 1:
        raise CheckpointError(f"{source}: holds several models ({', '.join(map(repr, prefixes))}); save one alone")
    return {
        key.removeprefix(prefix): value
        for prefix in prefixes
        for key, value in tensors.items()
        if key.startswith(prefix)
    }


def from_simple_faster_rcnn(
    state: State, source: str, config: Settings, caffe_pretrain: bool | None
) -> tuple[Settings, State, Settings]:
    caffe_pretrain = config.get("caffe_pretrain") if caffe_pretrain is None else caffe_pretrain
    if caffe_pretrain is None and not is_torchvision_filter(state["extractor.0.weight"]):
        raise CheckpointError(
            f"{source}: does not say how its images were normalised; "
            "pass caffe_pretrain=True or False (--caffe-pretrain=true or false)"
        )
    sizes = {name: config[name] for name in SIZES if isinstance(config.get(name), int)}
    settings = {"use_drop": "head.classifier.3.weight" in state, "caffe_pretrain": bool(caffe_pretrain), **sizes}
    assumed = dict.fromkeys(name for name in (*ANCHORS, *SIZES) if name not in sizes)
    return with_classes(settings, state, assumed, "VOC's", VOC_CLASSES)


def place_fc7(state: State, use_drop: bool | None) -> State:
    """In VGG16, dropout after fc6 moves fc7 one place down the classifier."""
    if use_drop is None:
        return state
    return {re.sub(r"^head\.classifier\.[23]\.", f"head.classifier.{2 + use_drop}.", k): v for k, v in state.items()}


def from_torchvision(saved: State, source: str, norm_eps: float | None) -> tuple[Settings, State, Settings]:
    assumed: Settings = dict.fromkeys((*ANCHORS, *SIZES, "nms_thresh", "max_detections"))
    if norm_eps is None:
        # torchvision runs its first COCO weights, and models built on them, with eps 0. Only that file has old names.
        norm_eps = 0.0 if "rpn.head.conv.weight" in saved else 1e-5
        if "backbone.fpn.inner_blocks.0.1.weight" not in saved and norm_eps:
            assumed["norm_eps"] = f"{norm_eps} (0 if it was built with weights=COCO_V1)"
    state = {}
    for key, value in fold_batch_norms(saved, norm_eps).items():
        pattern = next((pattern for pattern in RENAMED if re.match(pattern, key)), None)
        state[re.sub(pattern, RENAMED[pattern], key, count=1) if pattern else key] = value
    if not {"rpn.score.weight", "rpn.loc.weight", "head.cls_loc.weight"} <= state.keys():
        raise CheckpointError(f"{source}: lacks the output layers of torchvision's Faster R-CNN")

    for part in ("weight", "bias"):
        # One logit under a sigmoid is two under a softmax, the first of them 0.
        logit = state[f"rpn.score.{part}"]
        state[f"rpn.score.{part}"] = torch.stack([torch.zeros_like(logit), logit], 1).flatten(0, 1)
        for key in (f"rpn.loc.{part}", f"head.cls_loc.{part}"):  # (dx, dy, dw, dh) to (dy, dx, dh, dw)
            state[key] = state[key].unflatten(0, (-1, 2)).flip(1).flatten(0, 1)

    coco = COCO_WEIGHTS["coco"].meta["categories"][1:]
    names = [f"unused-{label + 1}" if name == "N/A" else name for label, name in enumerate(coco)]
    return with_classes({"v2": "rpn.conv2.weight" in state}, state, assumed, "COCO's", names)


def with_classes(
    settings: Settings, state: State, assumed: Settings, title: str, names: Sequence[str]
) -> tuple[Settings, State, Settings]:
    """A head with as many classes as the project's usual data set is taken to have that set's."""
    count = len(state["head.score.bias"]) - 1
    if count != len(names):
        return settings | {"n_fg_class": count, "class_names": None}, state, assumed
    return settings | {"n_fg_class": count, "class_names": names}, state, assumed | {"class_names": title}


def download_coco(name: str) -> dict[str, Any]:
    weights = COCO_WEIGHTS[name]
    try:
        with redirect_stdout(sys.stderr):  # torch announces the download, and `--json` owns standard output
            return dict(weights.get_state_dict(progress=True, check_hash=True, weights_only=True))
    except (OSError, RuntimeError) as error:
        raise CheckpointError(
            f"cannot download the COCO weights ({error}); fetch {weights.url} and pass it as --load-path=FILE"
        ) from error
