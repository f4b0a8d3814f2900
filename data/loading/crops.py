"""What a training step sees of an image that is predicted in tiles: a crop at full resolution, or the whole."""

import numpy as np

from ..dataset import Annotation

WHOLE_SHARE, ANYWHERE_SHARE = 0.08, 0.15  # the other crops hold an object, or sparse sets would show few
LEAST_SIDE_IN_WHOLE = 12  # pixels; the tiles answer for smaller objects


def crop_window(found: Annotation, side: int, rng: np.random.Generator) -> np.ndarray | None:
    """The (2, 2) first and last corners of a crop, or None for the whole image, resized."""
    size = np.array(found.size)
    sides, draw = np.minimum(size, side), rng.random()
    if draw < WHOLE_SHARE and size.max() > side:
        return None
    corner = rng.integers(size - sides + 1)
    if draw >= WHOLE_SHARE + ANYWHERE_SHARE and len(found.label):
        label = rng.choice(np.unique(found.label))  # a rare class gets as many crops as a common one
        middle = rng.choice(found.bbox[found.label == label]).reshape(2, 2).mean(0)
        corner = (middle - rng.uniform(0.1, 0.9, 2) * sides).clip(0, size - sides).astype(int)
    return np.stack([corner, corner + sides])


def shows_in_whole(bbox: np.ndarray) -> np.ndarray:
    return (bbox[:, 2:] - bbox[:, :2]).prod(1) >= LEAST_SIDE_IN_WHOLE**2
