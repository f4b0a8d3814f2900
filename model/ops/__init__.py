"""The few operations that decide the speed, as plain functions. Each means what its plain PyTorch form means.

`Backend` lists what can be swapped, and `using` picks one. Outside `using`, all of it is plain PyTorch.
"""

from .arguments import Scales, Sizes, is_one_size, scales_per_image, sizes_per_image, to_device
from .backend import PORTABLE, Backend, Execution, current, using
from .choice import Choice, fastest
from .copies import WeightCopies
from .cudnn import without_tf32
from .failures import first_line, is_out_of_memory
from .images import blank_batch, per_channel, resize
from .layers import FrozenNorm, conv_relu, convolve, has_global_hooks, is_hooked
from .masks import masked, zero_padding
from .portable import SgdStep, in_chunks
from .regions import nms, roi_align, roi_pool, top_boxes, top_scores
from .sequential import Sequential, call
from .writes import is_ordinary

__all__ = [
    "PORTABLE",
    "Backend",
    "Choice",
    "Execution",
    "FrozenNorm",
    "Scales",
    "Sequential",
    "SgdStep",
    "Sizes",
    "WeightCopies",
    "blank_batch",
    "call",
    "conv_relu",
    "convolve",
    "current",
    "fastest",
    "first_line",
    "has_global_hooks",
    "in_chunks",
    "is_hooked",
    "is_one_size",
    "is_ordinary",
    "is_out_of_memory",
    "masked",
    "nms",
    "per_channel",
    "resize",
    "roi_align",
    "roi_pool",
    "scales_per_image",
    "sizes_per_image",
    "to_device",
    "top_boxes",
    "top_scores",
    "using",
    "without_tf32",
    "zero_padding",
]
