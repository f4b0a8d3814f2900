"""Samples of more than 8 bits, brought to the contrast that their scene has in 8.

A file's type says little about its range: sensors store 12 bits in 16, and a thermal camera uses a sliver of them.
"""

import numpy as np

USUAL_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
FLOAT_OVERSHOOT = 0.1  # sharpening and resampling leave floats this far outside their range
STRAY_SHARE = 0.01  # at most this share of the samples, at either end, can be hot or dead pixels
RANKED_SAMPLES = 1_000_000
BAND_ROWS = 128  # converted at a time, so that no copy of the whole image is made in floats


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    """(H, W, C) samples as uint8. A scene that fills a usual range is scaled by it; any other is stretched."""
    low, high = scene_range(samples)
    slack = FLOAT_OVERSHOOT if samples.dtype.kind == "f" else 0
    whites = (1, *USUAL_WHITES) if samples.dtype.kind == "f" else USUAL_WHITES
    white = next((white for white in whites if high <= white * (1 + slack)), high)
    fills_range = low >= -slack * white and high > white / 2 and high - low >= white / 4
    if fills_range or low == high:
        low, high = 0, white
    pixels = np.empty(samples.shape, np.uint8)
    for top in range(0, len(samples), BAND_ROWS):
        band = samples[top : top + BAND_ROWS].astype(float).clip(low, high)
        pixels[top : top + BAND_ROWS] = np.nan_to_num((band - low) * (255 / (high - low)), copy=False).round()
    return pixels


def scene_range(samples: np.ndarray) -> tuple[float, float]:
    """The darkest and the brightest value, without hot and dead pixels: those are both rare and alone."""
    height, width = samples.shape[:2]
    step = int(np.sqrt(samples.size / RANKED_SAMPLES)) + 1
    ranked = np.sort(finite(samples[::step, ::step]))
    if not len(ranked):
        return 0, 0
    strays = int(STRAY_SHARE * len(ranked))
    low, high = ranked[strays], ranked[-1 - strays]
    # A value that a whole 2x2 block reaches belongs to an object, however small.
    a, b, c, d = (samples[y : height // 2 * 2 : 2, x : width // 2 * 2 : 2] for y in (0, 1) for x in (0, 1))
    low = finite(np.maximum(np.maximum(a, b), np.maximum(c, d))).min(initial=low)
    high = finite(np.minimum(np.minimum(a, b), np.minimum(c, d))).max(initial=high)
    if low == high:  # the lone pixels are all that there is to see
        low, high = finite(samples).min(), finite(samples).max()
    return float(low), float(high)


def finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
