"""A preprocessor's resized size, for an exported graph: the same to the pixel, in 32-bit integers alone.

Runtimes narrow float64, and the exact answer would not do either: for torchvision, 800 / n * n may be under 800.
So tables hold how far each scale's float64 is off, and from how far that moves a product off a whole or half pixel.
"""

import math
from fractions import Fraction

import torch
from torch import Tensor, nn

from ..engine.network import Preparer

LONGEST = 16_384  # beyond this side, a size may differ by a pixel
UNIT = 2**73  # errors are relative, and counted in steps of one over this


class ResizedSize(nn.Module):
    def __init__(self, preprocessor: Preparer):
        super().__init__()
        self.min_size, self.max_size = preprocessor.min_size, preprocessor.max_size
        errors = [[scale_error(limit, side) for side in range(LONGEST + 1)] for limit in (self.min_size, self.max_size)]
        halves = range(1, 2 * self.max_size + 2)
        gaps = [[rounding_gap(half / 2, towards) for half in (1, *halves)] for towards in (0, math.inf)]
        quarters = torch.arange(4 * self.max_size + 4) / 4
        self.errors = nn.Buffer(torch.tensor(errors).flatten())
        self.gaps_below, self.gaps_above = (nn.Buffer(torch.tensor(side)) for side in gaps)
        self.whole = nn.Buffer(preprocessor.whole_pixels(quarters).long().clamp(min=1))

    def forward(self, size: Tensor) -> Tensor:
        """(2,) to (2,)."""
        short, long = torch.minimum(size[:1], size[1:]), torch.maximum(size[:1], size[1:])
        by_long = (self.max_size * short < self.min_size * long).long()
        limit, side = self.min_size + by_long * (self.max_size - self.min_size), short + by_long * (long - short)
        halves = torch.div(2 * size * limit, side, rounding_mode="trunc")
        exact = (halves * side == 2 * size * limit).long()
        error = self.errors.index_select(0, by_long * (LONGEST + 1) + side.clamp(max=LONGEST))
        below = (error < -self.gaps_below.index_select(0, halves)).long()
        above = (error > self.gaps_above.index_select(0, halves)).long()
        # Any value strictly between two half pixels rounds as the quarter between them does.
        return self.whole.index_select(0, 2 * halves + 1 + exact * (above - below - 1))


def scale_error(limit: int, side: int) -> int:
    if side == 0:
        return 0
    numerator, denominator = (limit / side).as_integer_ratio()
    return (numerator * side - limit * denominator) * UNIT // (limit * denominator)


def rounding_gap(value: float, towards: float) -> int:
    """Half the way to the next float64, rounded as `scale_error` is."""
    half_way = (Fraction(math.nextafter(value, towards)) / Fraction(value) - 1) / 2
    return abs(math.floor(half_way * UNIT))
