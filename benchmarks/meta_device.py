"""The GPU's code path on meta tensors. They have no values, so anything that would wait for one fails."""

import torch

import model
from model.ops import cudnn, kernels

OPERATIONS = {name: getattr(kernels, name) for name in kernels.__all__} | {"conv": cudnn.conv}


def use_kernels_on_meta(set_attribute=setattr, launch=lambda *arguments, **options: None):
    choice = model.ops.Choice(model.ops.Backend(**OPERATIONS), dict.fromkeys(OPERATIONS, "GPU"))
    set_attribute(model.ops, "fastest", lambda *_: choice)
    if launch is not None:
        set_attribute(type(kernels.maps.max_pool_kernel), "run", launch)
    set_attribute(torch, "cudnn_convolution_relu", conv_relu)
    set_attribute(torch, "cudnn_convolution_add_relu", conv_add_relu)


def conv_relu(x, weight, bias, stride, padding, dilation, groups):
    """torch has no meta kernels for cuDNN's fused pair."""
    assert x.dtype == weight.dtype == bias.dtype and x.device == weight.device == bias.device
    assert x.shape[1] == weight.shape[1] and x.shape[1] % 8 == 0
    axes = zip(x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
    size = [(length + 2 * pad - gap * (side - 1) - 1) // step + 1 for length, side, step, pad, gap in axes]
    return x.new_empty(len(x), *size, len(weight)).permute(0, 3, 1, 2)


def conv_add_relu(x, weight, residual, alpha, bias, *geometry):
    y = conv_relu(x, weight, bias, *geometry)
    assert (residual.shape, residual.dtype, residual.device) == (y.shape, y.dtype, y.device)
    return y


def network(backbone, precision):
    with torch.device("meta"):
        net = model.BACKBONES[backbone](pretrained=False, precision=precision)
    net.freeze_early_layers()
    return net


def training_batch(n=2, height=608, width=800, boxes=64, crowds=16):
    """The arguments of `train_step`."""
    imgs = torch.empty(n, height, width, 3, device="meta").permute(0, 3, 1, 2)
    shapes = [(n, boxes, 4), (n, boxes), (n,), (n, 2), (n, crowds, 4)]
    types = [torch.float32, torch.int64, torch.float32, torch.int64, torch.float32]
    return [imgs, *(torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in zip(shapes, types, strict=True))]
