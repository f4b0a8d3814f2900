"""Layers in a row, and calling any layer, with whatever can be fused fused."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from .backend import current
from .layers import FrozenNorm, convolve, fused_conv, fused_conv_then_pool, fused_linear, is_fusable, is_fusable_conv
from .masks import masked, sizes_after, sizes_after_window
from .pieces import in_pieces, learns


class Sequential(nn.Sequential):
    """`nn.Sequential`. Given the (N, 2) `sizes` of the images in a padded batch, it keeps the padding at zero."""

    masks_padding = True

    def forward(self, x: Tensor, sizes: Tensor | None = None) -> Tensor:
        return run_layers(list(self), x, sizes)


def call(layer: nn.Module, x: Tensor, sizes: Tensor | None = None) -> Any:
    """`layer(x)`. A layer whose `masks_padding` is true gets the sizes too."""
    if sizes is not None and getattr(layer, "masks_padding", False):
        return layer(x, sizes)
    if is_fusable(layer, nn.Linear) and x.dim() == 2:
        return fused_linear(x, layer, relu=False)
    if is_fusable(layer, nn.Sequential):
        return run_layers(list(layer), x, None)
    if is_pool(layer, 3, padding=1) and x.dim() == 4 and not learns(x, []):
        return current().backend.overlapping_max_pool(x)
    return convolve(x, layer) if is_fusable_conv(layer, x) else layer(x)


def run_layers(layers: list[nn.Module], x: Tensor, sizes: Tensor | None) -> Tensor:
    while layers:
        if convs := leading_block(layers, x):
            x, count = convs_then_pool(x, convs, sizes), 2 * len(convs) + 1
            sizes = None if sizes is None else sizes // 2
        else:
            x, sizes, count = run_first(layers, x, sizes)
        layers = layers[count:]
    return x


def run_first(layers: list[nn.Module], x: Tensor, sizes: Tensor | None) -> tuple[Tensor, Tensor | None, int]:
    """Run the first layer, with a norm and a ReLU that fuse into it. Gives the output, its sizes, how many ran."""
    first = layers[0]
    if is_fusable_conv(first, x):
        new_sizes = None if sizes is None else sizes_after_window(first, sizes)
        if sizes is None or new_sizes is not None:
            norm = layers[1] if is_at(layers, 1, FrozenNorm) else None
            count = 1 if norm is None else 2
            relu = is_at(layers, count, nn.ReLU)
            return fused_conv(x, first, norm, relu, None, new_sizes), new_sizes, count + relu
    if is_fusable(first, nn.Linear) and x.dim() == 2:
        relu = is_at(layers, 1, nn.ReLU)
        return fused_linear(x, first, relu), None, 1 + relu
    if getattr(first, "inplace", False) and x.requires_grad:  # a fused pool's output may be a view
        x = x.clone()
    y = call(first, x, sizes)
    sizes = sizes_after(first, sizes, x, y)
    return masked(y, sizes), sizes, 1


def leading_block(layers: list[nn.Module], x: Tensor) -> list[nn.Conv2d]:
    """The convolutions, if the layers begin as a block of VGG does: 3x3 ones with their ReLUs, then a 2x2 max pool."""
    convs: list[nn.Conv2d] = []
    for index in range(0, len(layers), 2):
        layer = layers[index]
        if is_pool(layer, 2, padding=0):
            return convs
        if not (is_fusable_conv(layer, x) and is_at(layers, index + 1, nn.ReLU)):
            break
        if (layer.weight.shape[2:], layer.stride, layer.padding, layer.dilation) != ((3, 3), (1, 1), (1, 1), (1, 1)):
            break
        convs.append(layer)
    return []


def is_pool(layer: nn.Module, side: int, padding: int) -> bool:
    """Whether it is a plain max pool that halves the map."""
    if not is_fusable(layer, nn.MaxPool2d) or layer.ceil_mode or layer.return_indices:
        return False
    return (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (side, 2, padding, 1)


def is_at(layers: list[nn.Module], index: int, kind: type[nn.Module]) -> bool:
    return index < len(layers) and is_fusable(layers[index], kind)


def convs_then_pool(x: Tensor, convs: Sequence[nn.Conv2d], sizes: Tensor | None) -> Tensor:
    def block(x: Tensor, sizes: Tensor | None) -> Tensor:
        for conv in convs[:-1]:
            x = fused_conv(x, conv, None, True, None, sizes)
        return fused_conv_then_pool(x, convs[-1], sizes)

    return in_pieces(block, x, sizes, convs)
