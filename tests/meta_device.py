"""The GPU's code path on meta tensors. They have no values, so anything that would wait for one fails."""

from contextlib import nullcontext

import torch

import model
from model import kernels
from model.resnet_fpn import folded


def use_kernels_on_meta(set_attribute, launch=lambda *arguments, **options: None):
    set_attribute(model.backends, "uses_kernels", lambda x: x.is_meta)
    set_attribute(model.runtime.Runtime, "autocast", lambda runtime, device: nullcontext())  # meta has no autocast
    set_attribute(type(kernels.maps.max_pool_kernel), "run", launch)
    set_attribute(torch.nn.functional, "conv2d", conv2d_as_autocast_would)
    set_attribute(model.resnet_fpn, "folded", lambda *layers: [x.to(layers[0].weight.dtype) for x in folded(*layers)])


def conv2d_as_autocast_would(x, weight, bias, *geometry):
    return torch.conv2d(x.to(weight.dtype), weight, bias, *geometry)


def meta_batch():
    """The arguments of `train_step`."""
    shapes = [(2, 3, 608, 800), (2, 70, 4), (2, 70), (2,), (2, 2), (2, 16, 4)]
    types = [torch.float32, torch.float32, torch.int64, torch.float32, torch.int64, torch.float32]
    return [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in zip(shapes, types, strict=True)]
