"""Other projects' checkpoints in our terms: simple-faster-rcnn-pytorch's ("the reference") and torchvision's."""

import re
import sys
from contextlib import redirect_stdout
from typing import Any

import torch
from torch import Tensor
from torchvision.models import detection

from .files import CheckpointError
from .pretrained import fold_batch_norms, is_torchvision_filter

State = dict[str, Tensor]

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


def convert(content: dict[str, Any], source: str, caffe_pretrain: bool | None) -> tuple[str, dict[str, Any], State]:
    """The backbone's name, the model's settings and its state dict."""
    wrapped = [
        content[key] for key in ("model", "state_dict", "model_state_dict") if isinstance(content.get(key), dict)
    ]
    entries = wrapped[0] if wrapped else content
    state = {str(key).removeprefix("module."): value for key, value in entries.items() if isinstance(value, Tensor)}
    if {"extractor.0.weight", "rpn.score.bias", "head.score.bias"} <= state.keys():
        recorded = content.get("config", {}).get("caffe_pretrain")
        return "vgg16", *from_reference(state, source, recorded if caffe_pretrain is None else caffe_pretrain)
    if {"backbone.body.layer4.2.conv3.weight", "roi_heads.box_predictor.cls_score.bias"} <= state.keys():
        return "resnet50-fpn", *from_torchvision(state, source)
    if "features.0.weight" in state or "layer1.0.conv1.weight" in state:
        network = "VGG16" if "features.0.weight" in state else "ResNet"
        raise CheckpointError(f"{source}: an ImageNet {network} classifier, not a detector; pass it as --pretrained")
    raise CheckpointError(f"{source}: not a Faster R-CNN of frcnn, simple-faster-rcnn-pytorch or torchvision")


def from_reference(state: State, source: str, caffe_pretrain: bool | None) -> tuple[dict[str, Any], State]:
    if caffe_pretrain is None and not is_torchvision_filter(state["extractor.0.weight"]):
        raise CheckpointError(
            f"{source}: does not say how its images were normalised; "
            "pass caffe_pretrain=True or False (--caffe-pretrain=true or false)"
        )
    require_default_anchors(len(state["rpn.score.bias"]) // 2, 9, source)
    n_fg_class = len(state["head.score.bias"]) - 1
    return {
        "n_fg_class": n_fg_class,
        "class_names": VOC_CLASSES if n_fg_class == len(VOC_CLASSES) else None,
        "use_drop": "head.classifier.3.weight" in state,
        "caffe_pretrain": bool(caffe_pretrain),
    }, state


def place_fc7(state: State, use_drop: bool) -> State:
    """Dropout after fc6 moves fc7 one place down the classifier."""
    return {re.sub(r"^head\.classifier\.[23]\.", f"head.classifier.{2 + use_drop}.", k): v for k, v in state.items()}


def from_torchvision(saved: State, source: str) -> tuple[dict[str, Any], State]:
    # torchvision runs its first COCO weights with eps 0. Only that file has the earliest names.
    state = {}
    for key, value in fold_batch_norms(saved, 0.0 if "rpn.head.conv.weight" in saved else 1e-5).items():
        pattern = next((pattern for pattern in RENAMED if re.match(pattern, key)), None)
        state[re.sub(pattern, RENAMED[pattern], key, count=1) if pattern else key] = value
    require_default_anchors(len(state.get("rpn.score.bias", ())), 3, source)

    for part in ("weight", "bias"):
        # One logit under a sigmoid is two under a softmax, the first of them 0.
        logit = state[f"rpn.score.{part}"]
        state[f"rpn.score.{part}"] = torch.stack([torch.zeros_like(logit), logit], 1).flatten(0, 1)
        for key in (f"rpn.loc.{part}", f"head.cls_loc.{part}"):  # (dx, dy, dw, dh) to (dy, dx, dh, dw)
            state[key] = state[key].unflatten(0, (-1, 2)).flip(1).flatten(0, 1)

    n_fg_class = len(state["head.score.bias"]) - 1
    coco = COCO_WEIGHTS["coco"].meta["categories"][1:]
    names = [f"unused-{label + 1}" if name == "N/A" else name for label, name in enumerate(coco)]
    settings = {"n_fg_class": n_fg_class, "v2": "rpn.conv2.weight" in state}
    return settings | {"class_names": names if n_fg_class == len(names) else None}, state


def require_default_anchors(found: int, default: int, source: str) -> None:
    if found != default:
        raise CheckpointError(f"{source}: has {found} anchors a cell, not {default}, and does not record their shapes")


def download_coco(name: str) -> dict[str, Any]:
    weights = COCO_WEIGHTS[name]
    try:
        with redirect_stdout(sys.stderr):  # torch announces the download, and `--json` owns standard output
            return dict(weights.get_state_dict(progress=True, check_hash=True, weights_only=True))
    except (OSError, RuntimeError) as error:
        raise CheckpointError(
            f"cannot download the COCO weights ({error}); fetch {weights.url} and pass it as --load-path=FILE"
        ) from error
