"""When two spellings name the same class, or the same split."""

import re
import unicodedata

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_FILLERS = {"obj", "data", "set", "image", "images", "label", "labels", "annotation", "annotations", "instances"}


def class_key(name: str) -> str:
    """A class name without its case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def split_named(name: str) -> str | None:
    """The usual split that a name such as `Valid`, `train2017` or `obj_train_data` stands for, if any."""
    parts = re.findall(r"[^\W_]+", re.sub(r"20\d\d(?!\d)", "", name.lower()))
    return SPLIT_WORDS.get("".join(part for part in parts if part not in _FILLERS))
