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


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def split_named(name: str) -> str | None:
    """The usual split that a name such as `Valid`, `train2017` or `obj_train_data` stands for, if any."""
    return SPLIT_WORDS.get("".join(word for word in words(name) if word not in _FILLERS))
