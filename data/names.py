"""When two spellings name the same class, or the same split."""

import re
import unicodedata
from collections.abc import Sequence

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
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))


def class_key(name: str) -> str:
    """A class name without its case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE).casefold().split())


def spelling(name: str) -> str:
    """A class name as it reads: with its case, but without differences that cannot be seen."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def find_class(name: str, class_names: Sequence[str]) -> int | None:
    """The label of the class that is spelled as `name`, or else of the only one that is a variant of it."""
    for form in spelling, class_key:
        wanted = form(name)
        if len(labels := [label for label, other in enumerate(class_names) if form(other) == wanted]) == 1:
            return labels[0]
    return None


def split_key(name: str) -> str:
    """The name by which a split is known."""
    return split_named(name) or name.lower()


def split_named(name: str) -> str | None:
    """The usual split that a name such as `Valid`, `train2017` or `obj_train_data` stands for, if any."""
    parts = re.findall(r"[^\W_]+", re.sub(r"20\d\d(?!\d)", "", name.lower()))
    return SPLIT_WORDS.get("".join(part for part in parts if part not in _FILLERS))
