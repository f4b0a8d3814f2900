"""The operations of `ops`, and the SGD update, as Triton kernels: fixed shapes, and no wait for the host."""

from .maps import max_pool, relu_pool_gradient, zero_padding
from .nms import nms
from .roi_align import roi_align
from .roi_pool import roi_pool
from .sgd import sgd_update

__all__ = ["max_pool", "nms", "relu_pool_gradient", "roi_align", "roi_pool", "sgd_update", "zero_padding"]
