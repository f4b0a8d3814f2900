"""The operations of `ops` on torch and torchvision, for any device. They may wait for the host."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from .boxes import bbox_iou, swap_axes

NMS_BLOCK = 512
ROI_BLOCK = 16


def nms(boxes: Tensor, valid: Tensor, thresh: float, limit: int) -> Tensor:
    keep = torch.full((len(boxes), limit), -1, device=boxes.device)
    for row in valid.any(1).nonzero()[:, 0].tolist():
        kept = keep.new_empty(0)
        # torchvision compares every pair, one at a time. Going by blocks is vectorised, and stops at the limit.
        for block in valid[row].nonzero()[:, 0].split(NMS_BLOCK):
            if len(kept):
                block = block[bbox_iou(boxes[row, kept], boxes[row, block]).amax(0) <= thresh]
            kept = torch.cat([kept, block[torchvision.ops.nms(boxes[row, block], -block.float(), thresh)]])[:limit]
            if len(kept) == limit:
                break
        keep[row, : len(kept)] = kept
    return keep


def roi_pool(x: Tensor, rois: Tensor, roi_indices: Tensor, size: int, spatial_scale: float) -> Tensor:
    # Padding moves off the map, where every bin is empty.
    rois = torch.where(roi_indices[:, None] >= 0, swap_axes(rois), -4 / spatial_scale)
    rois = torch.cat([roi_indices.clamp(min=0)[:, None], rois], 1)
    return pool_regions(partial(torchvision.ops.roi_pool, output_size=size, spatial_scale=spatial_scale), x, rois)


def roi_align(
    maps: Sequence[Tensor], cells: Sequence[Tensor], rois: Tensor, roi_indices: Tensor, levels: Tensor, size: int
) -> Tensor:
    align = partial(torchvision.ops.roi_align, output_size=size, sampling_ratio=2)
    pooled = maps[0].new_zeros(len(rois), maps[0].shape[1], size, size)
    for level, (features, filled) in enumerate(zip(maps, cells, strict=True)):
        for image, (height, width) in enumerate(filled.tolist()):
            mine = ((levels == level) & (roi_indices == image)).nonzero()[:, 0]
            if len(mine):  # cropped, because RoIAlign repeats the last row of the map that it is given
                own, regions = features[image : image + 1, :, :height, :width], F.pad(swap_axes(rois[mine]), (1, 0))
                pooled[mine] = pool_regions(align, own, regions)
    return pooled


def pool_regions(operator: Callable[[Tensor, Tensor], Tensor], x: Tensor, rois: Tensor) -> Tensor:
    """torchvision's RoI operators want float32, and use one core of a CPU."""
    features = x.to(torch.float32, memory_format=torch.contiguous_format)

    def pool(rois: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return operator(features, rois).to(x.dtype)

    if features.requires_grad or not x.is_cpu:  # gradients from several threads would be summed in any order
        return pool(rois)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return torch.cat(list(threads.map(pool, rois.split(ROI_BLOCK))))


def max_pool(x: Tensor) -> Tensor:
    height, width = x.shape[2] // 2 * 2, x.shape[3] // 2 * 2
    rows = torch.maximum(x[:, :, 0:height:2], x[:, :, 1:height:2])
    return torch.maximum(rows[..., 0:width:2], rows[..., 1:width:2])


def zero_padding_(x: Tensor, sizes: Tensor) -> None:
    for image, (height, width) in zip(x, sizes.tolist(), strict=True):
        image[:, height:] = 0
        image[:, :, width:] = 0
