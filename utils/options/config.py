"""Every option of every command: its default, its meaning, and how its text is read."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

COMMANDS = {
    "train": "train a detector, then score it",
    "eval": "score a detector; with no option, the latest run on its own data",
    "predict": "find objects in images, folders of images, or videos",
    "check": "describe a data set and its faults, without training",
    "export": "write a detector as one ONNX graph",
    "doctor": "try each fast path on this machine, and time a step and a prediction",
    "demo": "make a small data set, train on it, score it and draw the results",
}
RECIPES: dict[str, dict[str, Any]] = {
    "paper": {},
    "fast": {
        "batch_size": 8,
        "epoch": 18,
        "lr": 0.01,
        "schedule": "cosine",
        "warmup": 0.5,
        "clip_norm": 10.0,
        "scale_jitter": 0.3,
        "color_jitter": 0.15,
    },
    "auto": {  # and what commands/shared/recipe.py chooses from the data
        "use_adam": True,
        "decoupled_decay": True,
        "lr": 6e-4,
        "backbone_lr": 0.3,
        "clip_norm": 5.0,
        "weight_decay": 0.05,
        "schedule": "cosine",
    },
}
SAMPLERS = {
    "random": "RandomSampler",
    "ohem": "OHEMSampler",
    "iou-balanced": "IoUBalancedNegSampler",
    "instance-balanced": "InstanceBalancedPosSampler",
    "combined": "CombinedSampler",
    "pseudo": "PseudoSampler",
}
SWITCH_WORDS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
Parser = Callable[[str], Any]  # raises ValueError with what was expected


class UsageError(ValueError):
    """The command line asks for something that cannot be done; the message names the option."""


def number(kind: type, low: float, high: float = math.inf, *, above: bool = False) -> Parser:
    expected = f"{'a whole number' if kind is int else 'a number'} {'above' if above else 'from'} {low}"
    expected += f" to {high}" if high < math.inf else "" if above else " up"

    def parse(text: str) -> Any:
        with suppress(ValueError, OverflowError):
            if math.isfinite(value := kind(text)) and low <= value <= high and not (above and value == low):
                return value
        raise ValueError(expected)

    return parse


def choice(*names: str, **aliases: str) -> Parser:
    def parse(text: str) -> str:
        name = aliases.get(text, text).lower()
        if name not in names:
            raise ValueError(f"one of {', '.join(names)}")
        return name

    return parse


def tile_side(text: str) -> int:
    try:
        return 0 if text == "0" else number(int, 32, 10_000)(text)
    except ValueError as expected:
        raise ValueError(f"0 or {expected}") from None


def backbone_name(text: str) -> str:
    if text.startswith("timm/") and text != "timm/":
        return text
    return choice("vgg16", "resnet18-fpn", "resnet50-fpn", "timm/NAME")(text)


@dataclass(frozen=True)
class Several:
    """Reads a list, or a text with commas unless it `is_whole`."""

    parse: Parser
    is_whole: Callable[[str], bool] = lambda _: False

    def __call__(self, given: str | list[str]) -> tuple[Any, ...]:
        if isinstance(given, str):
            given = [given] if self.is_whole(given) else [part.strip() for part in given.split(",")]
        return tuple(map(self.parse, given or [""]))


def nonempty(text: str) -> str:
    if not text:
        raise ValueError("a value")
    return text


def switch(text: str) -> bool:
    if text.lower() not in SWITCH_WORDS:
        raise ValueError("true or false")
    return SWITCH_WORDS[text.lower()]


def path(text: str) -> str:
    """Absolute, so that a run can be resumed and scored from any folder."""
    return os.path.abspath(os.path.expanduser(nonempty(text)))


def checkpoint_source(text: str) -> str:
    return text if text in ("coco", "coco-v1") and not os.path.isfile(text) else path(text)


def switch_or_path(text: str) -> bool | str:
    return SWITCH_WORDS[text.lower()] if text.lower() in SWITCH_WORDS else path(text)


def folder_name(text: str) -> str:
    if text in ("", ".", "..") or not text.isprintable() or set(text) & set("/\\:"):
        raise ValueError("a plain name, since a run stays inside the runs folder")
    return text


def option(default: Any, parse: Parser, commands: str, meaning: str, shown: str | None = None) -> Any:
    """`shown` words the default, where its value alone would not explain it."""
    metadata = {"parse": parse, "commands": commands.split(), "meaning": meaning, "shown": shown}
    return field(default=default, metadata=metadata)


COUNT, POSITIVE, NON_NEGATIVE = number(int, 1), number(float, 0, above=True), number(float, 0)
SIDE = number(int, 16, 10_000)
LOADING = "train eval predict export"


@dataclass(frozen=True)
class Config:
    env: str = option(
        "faster-rcnn",
        folder_name,
        f"{LOADING} demo",
        "the run's name, and its visdom environment",
        "faster-rcnn in train, demo in demo, else the latest run",
    )
    runs_dir: str = option("runs", path, f"{LOADING} demo", "the folder that holds the runs")
    data: tuple[str, ...] = option(
        (),
        Several(path, lambda text: os.path.exists(path(text))),
        "train eval check",
        "a VOC, COCO, YOLO, LabelMe or CVAT folder, or several with commas; also --voc-data-dir",
        "in eval the run's, else ./VOCdevkit/VOC2007",
    )
    classes: tuple[str, ...] | None = option(
        None,
        Several(nonempty),
        f"{LOADING} check",
        "class names, in the order of their labels",
        "the data's or the checkpoint's",
    )
    split: str | None = option(None, nonempty, "eval", "the split to score", "test, else val")
    load_path: str | None = option(
        None,
        checkpoint_source,
        LOADING,
        "a checkpoint, or coco or coco-v1 for torchvision's weights",
        "none in train, else the run's last.pt",
    )
    resume: bool = option(False, switch, "train", "go on with the run, with its own options")

    backbone: str = option(
        "vgg16", backbone_name, "train check", "vgg16, resnet18-fpn, resnet50-fpn, or timm/NAME for any of timm's"
    )
    pretrained: bool | str = option(
        True, switch_or_path, "train demo", "ImageNet weights: true downloads them, or a file, or false"
    )
    caffe_pretrain: bool | None = option(
        None, switch, LOADING, "the weights descend from Caffe's VGG16", "false, or the checkpoint's"
    )
    caffe_pretrain_path: str | None = option(None, path, "train", "the file of Caffe's VGG16")
    use_drop: bool | None = option(None, switch, "train", "dropout after fc6 and fc7", "false, or the checkpoint's")
    min_size: int | None = option(
        None,
        SIDE,
        f"{LOADING} check",
        "an image's short side after resizing",
        "600, 800 for resnet50-fpn, 480 for the other pyramids, or the checkpoint's",
    )
    max_size: int | None = option(
        None,
        SIDE,
        f"{LOADING} check",
        "the most that its long side may be",
        "1000, 1333 for resnet50-fpn, 800 for the other pyramids, or the checkpoint's; it scales with --min-size",
    )
    tile: int | None = option(
        None,
        tile_side,
        f"{LOADING} check",
        "work on squares of this side at full resolution, for small objects in large images; 0 for none",
        "none, or the checkpoint's",
    )
    anchor_scales: tuple[float, ...] | None = option(
        None,
        Several(POSITIVE),
        f"{LOADING} check",
        "anchor sides, in strides of the feature map",
        "8,16,32, 8 for resnet50-fpn, 4,5.6 for the other pyramids, or the checkpoint's; fitted if those are poor",
    )
    ratios: tuple[float, ...] | None = option(
        None,
        Several(POSITIVE),
        f"{LOADING} check",
        "anchor heights over widths",
        "0.5,1,2, or the checkpoint's; fitted likewise",
    )
    norm_eps: float | None = option(
        None, NON_NEGATIVE, LOADING, "the batch norms' eps in a torchvision file; 0 if built on COCO_V1", "0.00001"
    )
    nms_thresh: float | None = option(
        None,
        number(float, 0, 1),
        LOADING,
        "a detection goes if its IoU with a better one of its class is above this",
        "0.3, 0.5 for a pyramid, or the checkpoint's",
    )
    max_detections: int | None = option(
        None,
        COUNT,
        LOADING,
        "the most detections in an image",
        "all; for a pyramid 100, or twice the data's fullest image if that is more",
    )
    proposals: int | None = option(
        None,
        number(int, 1, 10_000),
        "train",
        "regions that the head judges in an image or a tile",
        "300, 1000 for resnet50-fpn, or the checkpoint's",
    )

    recipe: str = option(
        "paper", choice(*RECIPES), "train", "a set of options: paper, fast, or auto, which suits them to the data"
    )
    epoch: int = option(14, COUNT, "train demo", "how many epochs to train", "14; 4 in demo")
    repeats: int | None = option(
        None, COUNT, "train", "uses of each image in an epoch", "1; with --tile, the tiles that an image would fill"
    )
    patience: int | None = option(
        None, COUNT, "train", "stop after so many epochs without a better mAP on the validation split", "never"
    )
    batch_size: int = option(1, COUNT, "train", "images a step, in each process")
    lr: float | None = option(None, POSITIVE, "train", "the learning rate", "0.001, or 0.0001 with Adam")
    backbone_lr: float = option(1.0, POSITIVE, "train", "the backbone's learning rate, as a share of --lr")
    schedule: str = option(
        "step", choice("step", "cosine"), "train", "step (one decay, after 10/14 of the epochs) or cosine"
    )
    lr_decay: float = option(0.1, number(float, 0, 1), "train", "the step schedule's factor")
    warmup: float = option(0.0, NON_NEGATIVE, "train", "epochs over which the learning rate rises from 0")
    weight_decay: float = option(5e-4, NON_NEGATIVE, "train", "weight decay; biases get none")
    clip_norm: float = option(0.0, NON_NEGATIVE, "train", "the most that the gradient's norm may be; 0 for no limit")
    use_adam: bool = option(False, switch, "train", "Adam in place of SGD")
    decoupled_decay: bool = option(False, switch, "train", "with --use-adam: AdamW's weight decay")
    rpn_sigma: float = option(3.0, POSITIVE, "train", "sigma of the RPN's smooth L1 loss")
    roi_sigma: float = option(1.0, POSITIVE, "train", "sigma of the head's smooth L1 loss")
    sampler: str = option(
        "random",
        choice(*SAMPLERS, **{kind: name for name, kind in SAMPLERS.items()}),
        "train",
        f"the head's sampler: {', '.join(SAMPLERS)}",
    )
    flip: bool = option(True, switch, "train", "mirror half of the training images")
    scale_jitter: float = option(
        0.0, number(float, 0, 0.9), "train", "zoom by up to this share in or out, cropping to the usual size"
    )
    color_jitter: float = option(
        0.0, number(float, 0, 0.9), "train", "vary brightness, contrast and saturation by up to this share"
    )
    seed: int = option(
        0, number(int, 0, 2**32 - 1), "train demo", "decides the new weights, the data's order and the samples"
    )

    device: str = option("auto", nonempty, "train eval predict demo doctor", "auto, cpu, cuda or cuda:N")
    precision: str = option(
        "auto",
        choice("auto", "fp32", "bf16", "fp16", "int8"),
        "train eval predict export demo doctor",
        "auto, fp32, bf16, fp16 or, to predict on a CPU, int8; in export, fp16 halves the file",
    )
    plain: bool = option(
        False,
        switch,
        "train eval predict demo doctor",
        "ordinary PyTorch modules and torchvision's operators, with no fast path",
    )
    num_workers: int = option(8, number(int, 0, 256), "train eval predict", "threads that read images")
    test_num: int | None = option(None, COUNT, "train eval", "score only the first so many images", "all")
    plot_every: int = option(40, COUNT, "train", "steps between records of the losses")
    port: int = option(8097, number(int, 1, 65535), "train demo", "the port of a visdom server on this machine")
    tensorboard: bool = option(False, switch, "train", "also log to the run's tensorboard folder")
    score_thresh: float | None = option(
        None,
        number(float, 0, 1),
        "eval predict export",
        "keep scores above this",
        "in predict the checkpoint's best, or 0.7; else 0.05",
    )
    coco: bool | None = option(None, switch, "eval", "give COCO's metrics too", "true for COCO data")
    format: str | None = option(
        None, choice("voc", "coco", "yolo"), "predict", "write a data set to correct: voc, coco or yolo", "none"
    )
    out: str | None = option(
        None,
        path,
        "eval predict check export",
        "where to write; in predict, a .json or .csv name writes that file alone",
        "the run's eval, predictions, prelabels, contact_sheet.jpg or model.onnx; numbered if other results are there",
    )
    json: bool = option(
        False, switch, "eval predict check doctor", "print the result as JSON, alone on standard output"
    )

    inputs: tuple[str, ...] = ()  # predict's files and folders
    given: frozenset[str] = frozenset()  # the options that were typed

    @classmethod
    def of(cls, **given: Any) -> "Config":
        """The given options, over the recipe's, over the defaults."""
        recipe = dict(RECIPES[given.get("recipe", "paper")])
        # The settings for one optimiser would wreck the other.
        if given.get("use_adam") not in (None, recipe.get("use_adam", False)):
            recipe = {name: recipe[name] for name in recipe.keys() - {"lr", "weight_decay", "decoupled_decay"}}
        return cls(**recipe | given, given=frozenset(given))

    def options(self, command: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in options_of(command)}


OPTIONS = {option.name: option for option in fields(Config) if option.metadata}


def options_of(command: str) -> list[str]:
    return [name for name, option in OPTIONS.items() if command in option.metadata["commands"]]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def spelled(options: dict[str, Any]) -> str:
    """As they would be typed."""
    return " ".join(f"{flag(name)}={as_text(value)}" for name, value in options.items())


def as_text(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(as_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
