"""The gradients of a convolution whose output's gradient is zero at nearly every cell, on a CPU.

The RPN's loss reads 256 anchors of an image. In a pyramid, its dense backward pass is a fifth of a step's arithmetic.
"""

import numpy as np
import torch
from torch import Tensor

from .portable import Geometry, Gradients, Needed

MOST_SHARE = 1 / 6  # of the cells; above it, a dense pass is as fast
FEWEST_PRODUCTS = 10**8  # in the forward pass; below it, too
PROBES = 61  # cells looked at first, so that a dense gradient is not read twice


def sparse_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, needed: Needed, after_relu: Tensor | None = None
) -> Gradients | None:
    """None unless the gradient is sparse, and the convolution keeps the map's size.

    With `after_relu`, `grad` is the gradient of that output.
    """
    _, inputs, height, width = x.shape
    side, reach = weight.shape[2], weight.shape[2] // 2
    keeps_size = weight.shape[3] == side == 2 * reach + 1 and geometry == ((1, 1), (reach, reach), (1, 1), 1)
    if not keeps_size or torch.is_grad_enabled() or (cells := cells_with_gradient(grad)) is None:
        return None
    grads = as_rows(grad)[cells]  # (cells, outputs)
    if after_relu is not None:
        grads = torch.ops.aten.threshold_backward(grads, as_rows(after_relu)[cells], 0)

    steps = torch.arange(-reach, reach + 1)
    rows = (cells // width % height)[:, None, None] + steps[:, None]
    columns = (cells % width)[:, None, None] + steps
    on_map = ((rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)).view(-1, 1)
    read = torch.where(on_map[:, 0], (cells[:, None, None] + steps[:, None] * width + steps).flatten(), 0)

    x_grad = weight_grad = None
    if needed[0]:
        shares = (grads @ as_rows(weight).view(len(weight), -1)).view(-1, inputs) * on_map
        touched, place = read.unique(return_inverse=True)
        x_grad = blank_map(x)
        as_rows(x_grad)[touched] = torch.zeros(len(touched), inputs).index_add_(0, place, shares.float()).to(x.dtype)
    if needed[1]:
        patches = (as_rows(x)[read] * on_map).view(len(cells), side * side * inputs)
        weight_grad = (grads.T @ patches).view(len(weight), side, side, inputs).permute(0, 3, 1, 2)
    return x_grad, weight_grad, grads.sum(0) if needed[2] else None


def blank_map(like: Tensor) -> Tensor:
    """Channels-last zeros. NumPy's need no writing, and get huge pages."""
    n, channels, height, width = like.shape
    values = torch.from_numpy(np.zeros(like.nbytes, np.uint8)).view(like.dtype)
    return values.view(n, height, width, channels).permute(0, 3, 1, 2).data  # autograd would not add into a view


def cells_with_gradient(grad: Tensor) -> Tensor | None:
    rows = as_rows(grad)
    probes = rows[torch.linspace(0, len(rows) - 1, PROBES).long()]
    if probes.any(1).sum() > 2 * MOST_SHARE * PROBES:
        return None
    cells = ((rows.amax(1) != 0) | (rows.amin(1) != 0)).nonzero()[:, 0]
    return cells if len(cells) <= MOST_SHARE * len(rows) else None


def as_rows(x: Tensor) -> Tensor:
    """(N, C, H, W) to (N * H * W, C), which costs nothing for a channels-last map."""
    return x.permute(0, 2, 3, 1).contiguous().flatten(0, 2)
