"""A large image as overlapping tiles plus a view of the whole, and their detections as the image's.

An object no larger than the overlap lies whole in some tile. A larger one comes in pieces, which are joined where
they agree on what both tiles see; the view of the whole finds those that no tile could make sense of.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # (D, 4) boxes, (D,) labels and (D,) scores

OVERLAP, MARGIN = 1 / 4, 1 / 64  # shares of a tile's side; a box within the margin of a seam counts as cut by it
SMALLEST_TILE = 32


class Tiling:
    def __init__(self, size: Sequence[int], side: int):
        if side < SMALLEST_TILE:
            raise ValueError(f"a tile's side must be at least {SMALLEST_TILE} pixels, not {side}")
        self.side, self.frame = side, np.array([0, 0, *size])
        rows, columns = (spans(length, side) for length in size)
        tiles = [(top, left, bottom, right) for (top, bottom), (left, right) in product(rows, columns)]
        self.n_tiles = len(tiles)
        self.windows = np.array([*tiles, self.frame] if len(tiles) > 1 else tiles)  # (V, 4)

    def placed(self, boxes: Sequence[np.ndarray]) -> np.ndarray:
        """Each view's boxes, together in the image's pixels."""
        corners = np.tile(self.windows[:, :2], 2).astype(np.float32)
        return np.concatenate([bbox + corner for bbox, corner in zip(boxes, corners, strict=True)])

    def merge(self, views: Sequence[Found], iou_thresh: float) -> Found:
        """NMS across the views, best first, in which a cut box grows by the pieces that it suppresses."""
        bbox = self.placed([boxes for boxes, _, _ in views])
        label, score = (np.concatenate([found[column] for found in views]) for column in (1, 2))
        counts = [len(scores) for _, _, scores in views]
        rows_of = np.split(np.arange(len(bbox)), np.cumsum(counts)[:-1])
        seen = self.windows.repeat(counts, 0)  # the window through which each box was seen
        waiting = np.concatenate([self._is_needed(bbox[rows], view) for view, rows in enumerate(rows_of)])

        def twins(row: int) -> np.ndarray:
            near = np.concatenate([rows_of[view] for view in np.flatnonzero(area(common(self.windows, bbox[row])))])
            near = near[waiting[near] & (label[near] == label[row])]
            shared = common(seen[near], seen[row])
            own, others = common(shared, bbox[row]), common(shared, bbox[near])
            both = area(common(own, others))
            return near[both > iou_thresh * (area(own) + area(others) - both)]

        kept = []
        for row in np.argsort(-score, kind="stable"):
            if not waiting[row]:
                continue
            waiting[row] = False
            while len(same := twins(row)) and not self._clears(bbox[row], seen[row]):
                piece = same[score[same].argmax()]
                bbox[row], seen[row] = hull(bbox[row], bbox[piece]), hull(seen[row], seen[piece])
                waiting[piece] = False
            waiting[same] = False
            kept.append(row)
        return bbox[kept], label[kept], score[kept]

    def _is_needed(self, bbox: np.ndarray, view: int) -> np.ndarray:
        """False for the boxes of a view that another is better placed to judge."""
        if view == self.n_tiles:
            return (bbox[:, 2:] - bbox[:, :2]).max(1) > OVERLAP * self.side
        clears = self._clears(bbox[:, None], self.windows[: self.n_tiles])  # (D, tiles)
        return (clears[:, view] | ~clears.any(1)) & (area(bbox) > 0)

    def _clears(self, bbox: np.ndarray, window: np.ndarray) -> np.ndarray:
        """Whether a box lies in a window, away from those of its edges that are seams."""
        room = (bbox - window) * (1, 1, -1, -1)
        return ((room >= MARGIN * self.side) | (window == self.frame)).all(-1)


def spans(length: int, side: int) -> list[tuple[int, int]]:
    """The fewest evenly spread stretches of `side` that cover `length` and overlap enough."""
    side = min(side, length)
    count = 1 + math.ceil((length - side) / (side * (1 - OVERLAP)))
    return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]


def common(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1)


def hull(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.concatenate([np.minimum(a[:2], b[:2]), np.maximum(a[2:], b[2:])])


def area(bbox: np.ndarray) -> np.ndarray:
    return np.maximum(bbox[..., 2:] - bbox[..., :2], 0).prod(-1)
