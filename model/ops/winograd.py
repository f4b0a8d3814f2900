"""3x3 convolutions in fp32 on a CPU with a quarter of the multiplications: Winograd's F(4x4, 3x3).

A 6x6 patch and the filter are each mapped to 36 numbers, whose products map back to 4x4 outputs (Lavin and Gray,
arXiv:1509.09308). Summed over channels, each of the 36 is one matrix product. The maps magnify rounding errors
several times, which fp32 has room for and bf16 has not.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from . import onednn, portable
from .backend import PackedConv
from .portable import Geometry, Gradients, Needed

TILE, PATCH = 4, 6
POINTS = (0, 1, -1, 0.5, -2)  # at which the polynomials are evaluated, besides infinity; these round least
FEWEST_CHANNELS, FEWEST_TILES = 64, 64  # with fewer, the maps cost more than they save
PRODUCTS = onednn.window_of(Geometry((1, 1), (0, 0), (1, 1), 36))
OUTPUTS_AT_ONCE = 256  # for more, the layout that oneDNN wants changes with the number of tiles
PLANS = 64  # of each kind, at about 1 MB each; an image size needs a dozen
BAND_TILES = 320  # about so many at a time stay in the cache, and still repay reading all the filters
Filters = list[tuple[slice, Callable[[torch.Size], Tensor]]]


def conv(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, geometry: Geometry, relu: bool) -> Tensor:
    if suits(weight, geometry) and repays(x):
        return convolve(x, filters_of(weight), bias, relu, residual)
    return onednn.conv(x, weight, bias, residual, geometry, relu)


def conv_gradients(grad: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, needed: Needed) -> Gradients:
    ordinary = not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    if not (ordinary and suits(weight, geometry) and repays(x)):
        return portable.conv_gradients(grad, x, weight, geometry, needed)
    return (
        convolve(grad, filters_of(weight.flip(2, 3).transpose(0, 1)), None, False) if needed[0] else None,
        weight_gradient(grad, x) if needed[1] else None,
        grad.sum((0, 2, 3)) if needed[2] else None,
    )


def pack_conv(weight: Tensor, bias: Tensor | None, geometry: Geometry, dtype: torch.dtype) -> PackedConv:
    direct = onednn.pack_conv(weight, bias, geometry, dtype)
    if not suits(weight, geometry):
        return direct
    filters, shift = filters_of(weight), None if bias is None else bias.clone()

    def layer(x: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        return convolve(x, filters, shift, relu, residual) if repays(x) else direct(x, residual, relu)

    return layer


def suits(weight: Tensor, geometry: Geometry) -> bool:
    plain_3x3 = weight.shape[2:] == (3, 3) and geometry == ((1, 1), (1, 1), (1, 1), 1)
    return plain_3x3 and min(weight.shape[:2]) >= FEWEST_CHANNELS


def repays(x: Tensor) -> bool:
    return x.shape[2] * x.shape[3] >= FEWEST_TILES * TILE**2


def filters_of(weight: Tensor) -> Filters:
    """(outputs, inputs, 3, 3) to the packed weights of 1x1 convolutions in 36 groups, by the outputs that each makes.

    oneDNN multiplies at the processor's full width, where `bmm` does on Intel's alone.
    """

    def pack(part: Tensor, shape: torch.Size) -> Tensor:
        filters = (matrix("filter") @ part.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, part.shape[1], 1, 1)
        return torch.ops.mkldnn._reorder_convolution_weight(filters, *PRODUCTS, shape)

    firsts, parts = range(0, len(weight), OUTPUTS_AT_ONCE), weight.detach().split(OUTPUTS_AT_ONCE)
    return [
        (slice(first, first + len(part)), onednn.for_each_shape(partial(pack, part)))
        for first, part in zip(firsts, parts, strict=True)
    ]


def convolve(x: Tensor, filters: Filters, bias: Tensor | None, relu: bool, residual: Tensor | None = None) -> Tensor:
    (n, _, height, width), outputs = x.shape, filters[-1][0].stop
    y = torch.empty(n, outputs, height, width, dtype=x.dtype, memory_format=torch.channels_last)
    for image, rows in bands(x):
        patches = transformed(x[image], rows, "patch").flatten(1)[None, :, None].permute(0, 3, 1, 2)
        for channels, packed in filters:
            part, place = packed(patches.shape), (image, channels, slice(rows.start, rows.stop))
            products = torch.ops.mkldnn._convolution_pointwise(patches, part, None, *PRODUCTS, "none", [], "")
            band = mix(products.permute(0, 2, 3, 1).reshape(-1, part.shape[0] // 36), *output_plan(len(rows), width))
            band = (band if bias is None else band.add_(bias[channels])).T.unflatten(1, (len(rows), width))
            band = band if residual is None else band.add_(residual[place])
            y[place] = band.relu_() if relu else band
    return y


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    sums = x.new_empty(36, grad.shape[1], x.shape[1])
    for number, (image, rows) in enumerate(bands(x)):
        tiles, patches = transformed(grad[image], rows, "tile"), transformed(x[image], rows, "patch")
        sums.baddbmm_(tiles.permute(1, 2, 0), patches.transpose(0, 1), beta=min(number, 1))
    return (matrix("filter").T @ sums.view(36, -1)).view(3, 3, *sums.shape[1:]).permute(2, 3, 0, 1)


def bands(x: Tensor) -> Iterator[tuple[int, range]]:
    """Each image's rows, in equal runs of whole tiles."""
    n, _, height, width = x.shape
    down, across = math.ceil(height / TILE), math.ceil(width / TILE)
    step = TILE * math.ceil(down / math.ceil(down * across / BAND_TILES))
    for image in range(n):
        for top in range(0, height, step):
            yield image, range(top, min(top + step, height))


def transformed(image: Tensor, rows: range, kind: str) -> Tensor:
    """(tiles, 36, C): each "patch" or "tile" in these rows of a (C, H, W) map."""
    channels, height, width = image.shape
    margin = int(kind == "patch")
    top, bottom = rows.start - margin, rows.stop + -len(rows) % TILE + margin
    band = image.permute(1, 2, 0)[max(top, 0) : bottom]
    band = F.pad(band, (0, 0, margin, -width % TILE + margin, max(-top, 0), max(bottom - height, 0)))
    return mix(band.reshape(-1, channels), *input_plan(kind, *band.shape[:2])).view(-1, 36, channels)


def mix(table: Tensor, index: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    """Weighted sums of rows. The maps are mostly zeros, and an embedding bag gathers and adds in one pass."""
    return F.embedding_bag(index, table, starts, mode="sum", per_sample_weights=weights)


@lru_cache(PLANS)
def input_plan(kind: str, height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    side = PATCH if kind == "patch" else TILE
    cells = torch.arange(height * width).view(height, width).unfold(0, side, TILE).unfold(1, side, TILE)
    cells = cells.reshape(-1, 1, side**2)
    return without_zeros(*torch.broadcast_tensors(cells, matrix(kind)))


@lru_cache(PLANS)
def output_plan(height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    rows, columns = torch.arange(height)[:, None], torch.arange(width)
    across = math.ceil(width / TILE)
    tile, place = rows // TILE * across + columns // TILE, rows % TILE * TILE + columns % TILE
    products = tile[..., None] * 36 + torch.arange(36)
    return without_zeros(products, matrix("tile").T[place])


def without_zeros(index: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments of `mix` for one sum along each last axis."""
    used = weights != 0
    lengths = used.sum(-1).flatten()
    return index[used].int(), (lengths.cumsum(0) - lengths).int(), weights[used]


@cache
def matrix(kind: str) -> Tensor:
    """The map of a "patch" (36, 36), a "filter" (36, 9) or a "tile" (36, 16), whose transpose makes the outputs."""
    terms = {"patch": PATCH, "filter": 3, "tile": TILE}[kind]
    values = [[point**power for power in range(terms)] for point in POINTS] + [[0] * (terms - 1) + [1]]
    one_axis = torch.tensor(values, dtype=torch.float64)
    if kind == "patch":
        one_axis = torch.linalg.inv(one_axis).T.round(decimals=12).contiguous()
    return torch.kron(one_axis, one_axis).float()
