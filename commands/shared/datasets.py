"""Opening the data that the options name, and judging whether it can be trained on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from .. import data, model, utils

USUAL_PLACES = ("VOCdevkit/VOC2007", "VOC2007")
VOC_PAGE = "http://host.robots.ox.ac.uk/pascal/VOC/voc2007/"
MOST_UNREADABLE = 0.01


def data_paths(config: utils.Config) -> tuple[str, ...]:
    paths = config.data or tuple(str(Path(place).absolute()) for place in USUAL_PLACES if Path(place).is_dir())[:1]
    if not paths:
        raise utils.UsageError(
            f"no data: give --data=FOLDER. For VOC2007, get VOCtrainval_06-Nov-2007.tar and VOCtest_06-Nov-2007.tar "
            f"from {VOC_PAGE} and unpack both here, which makes {USUAL_PLACES[0]}"
        )
    return paths


def usable_images(dataset: data.Dataset) -> tuple[np.ndarray, list[str]]:
    """The indices to train on, and a note on those skipped. Raises where training would be pointless."""
    unreadable = data.find_unreadable(dataset)
    require_trainable(dataset, unreadable)
    notes = []
    if unreadable:
        first, *others = unreadable
        also = f"; also {data.abridge([dataset.paths[index].name for index in others])}" if others else ""
        notes.append(f"skipped {utils.counted(len(unreadable), 'image')}: {unreadable[first]}{also}")
    return readable_indices(dataset, unreadable), notes


def readable_indices(dataset: data.Dataset, unreadable: dict[int, str]) -> np.ndarray:
    return np.setdiff1d(np.arange(len(dataset)), list(unreadable))


def require_trainable(dataset: data.Dataset, unreadable: dict[int, str]) -> None:
    if len(unreadable) > max(1, MOST_UNREADABLE * len(dataset)) or len(unreadable) == len(dataset):
        problem = f"could not read {len(unreadable):,} of {utils.counted(len(dataset), 'training image')}"
        raise unreadable_error(problem, unreadable)
    if not dataset.class_names:
        raise data.DataError(f"{dataset.paths[0].parent}: the annotations name no class, so there is nothing to learn")


def require_readable(dataset: data.Dataset) -> None:
    if unreadable := data.find_unreadable(dataset):
        problem = f"{dataset.split!r} is not scored, since leaving out its unreadable images would change the metric"
        raise unreadable_error(problem, unreadable)


def unreadable_error(problem: str, unreadable: dict[int, str]) -> data.DataError:
    return data.DataError(f"{problem}:\n  " + data.abridge(list(unreadable.values()), "\n  "))


def resized_sizes(net: model.FasterRCNN, dataset: data.Dataset) -> np.ndarray:
    return net.preprocessor.resized_sizes(torch.tensor(dataset.sizes)).numpy()


def tiles_per_image(dataset: data.Dataset, tile: int | None) -> int:
    """How many crops hold as many pixels as the average image."""
    return round(np.maximum(dataset.sizes / tile, 1).prod(1).mean()) if tile else 1


class Objects(NamedTuple):
    """The B objects of a split that training learns from."""

    bbox: np.ndarray  # (B, 4)
    image: np.ndarray  # (B,)
    weight: np.ndarray  # (B,): each class has the same in all, as in mAP

    @classmethod
    def of(cls, dataset: data.Dataset) -> "Objects":
        found = [dataset.annotation(index) for index in range(len(dataset))]
        learnt = np.concatenate([~each.difficult & ~each.crowd for each in found])
        bbox, label = (np.concatenate([getattr(each, name) for each in found])[learnt] for name in ("bbox", "label"))
        return cls(bbox, np.arange(len(dataset)).repeat(dataset.object_counts)[learnt], 1 / np.bincount(label)[label])
