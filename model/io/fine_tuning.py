"""A trained detector as the start of another, keeping every weight that still means the same."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from .checkpoint import Checkpoint
from .foreign import ANCHORS
from .storable import Storable, build

FindClass = Callable[[str, Sequence[str]], int | None]  # a name's label among other names, if it is one of them

HEAD_OUTPUTS, RPN_OUTPUTS = ("head.score.", "head.cls_loc."), ("rpn.score.", "rpn.loc.")

log = logging.getLogger("frcnn")


def fine_tuned(
    checkpoint: Checkpoint,
    class_names: Sequence[str],
    find_class: FindClass,
    *,
    named_in_order: bool = False,
    **changes: Any,
) -> Any:
    """The checkpoint's model for these classes, with `changes` to its settings.

    Known classes keep their rows of the head's output layers. With `named_in_order`, the user listed the classes,
    and the first of them name those of a file that has no names.
    """
    source, saved = checkpoint.source, checkpoint.model
    known = known_names(checkpoint, class_names if named_in_order else (), find_class)
    labels = [find_class(name, known) for name in class_names]
    rows = [None if label is None else label + 1 for label in labels]  # row 0 is the background
    old_classes = checkpoint.settings["n_fg_class"] + 1
    # Another project's file records no anchors, so those that are given describe it, if their number does.
    anchors = {name: list(changes.pop(name)) for name in ANCHORS if name in changes}
    other_anchors = any(list(checkpoint.settings.get(name, value)) != value for name, value in anchors.items())

    def new_weights(net: Storable) -> dict[str, Tensor]:
        state, fresh = dict(checkpoint.model), net.state_dict()
        for key in (key for key in fresh if key.startswith(HEAD_OUTPUTS)):
            state[key] = with_known_rows(fresh[key], saved[key].unflatten(0, (old_classes, -1)), rows)
        if other_anchors or (anchors and fresh["rpn.loc.bias"].shape != saved["rpn.loc.bias"].shape):
            state |= {key: value for key, value in fresh.items() if key.startswith(RPN_OUTPUTS)}
            log.warning(f"{source} has other anchors: the RPN's output layers start anew")
        return state

    if new := [name for name, row in zip(class_names, rows, strict=True) if row is None]:
        unnamed = checkpoint.settings.get("class_names") is None and len(new) == len(class_names)
        why = "does not name its classes (to keep them, list them with --classes)" if unnamed else "has other classes"
        log.warning(f"{source} {why}: the head's outputs start anew for {len(new)} of the {len(class_names)}")
    built_anew: dict[str, Any] = {name: changes.pop(name) for name in ("use_drop", "caffe_pretrain") if name in changes}
    checkpoint.settings |= {"n_fg_class": len(class_names), "class_names": class_names, **anchors, **built_anew}
    checkpoint.assumed = {k: v for k, v in checkpoint.assumed.items() if k not in ("class_names", *anchors)}
    checkpoint.anchors = None if other_anchors else checkpoint.anchors
    checkpoint.attributes.get("", {}).pop("best_thresh", None)
    return build(checkpoint, new_weights=new_weights, **changes)


def known_names(checkpoint: Checkpoint, listed: Sequence[str], find_class: FindClass) -> Sequence[str]:
    known, count = checkpoint.settings.get("class_names") or (), checkpoint.settings["n_fg_class"]
    recorded = known and "class_names" not in checkpoint.assumed
    guess_fits = known and all(find_class(name, listed) is not None for name in known)
    if not recorded and not guess_fits and len(listed) >= count:
        log.warning(f"{checkpoint.source} does not name its classes; they are taken to be the first {count} listed")
        return listed[:count]
    return known


def with_known_rows(fresh: Tensor, old: Tensor, rows: Sequence[int | None]) -> Tensor:
    """`old` is split by class. The background's row is kept with any class that was learned against it."""
    by_class = fresh.unflatten(0, (len(rows) + 1, -1)).clone()
    for new_row, old_row in enumerate([0 if any(rows) else None, *rows]):
        if old_row is not None:
            by_class[new_row] = old[old_row]
    return by_class.flatten(0, 1)
