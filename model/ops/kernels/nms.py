"""Greedy NMS in two kernels: a bit for each pair that overlaps, then one scan per row that stops at the limit."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .launch import launch, load_boxes

SCAN_WORDS = 16  # 512 candidates at a time
SCAN_AHEAD = 4
PAIR_ROWS = 128


def nms(boxes: Tensor, valid: Tensor, thresh: float, limit: int) -> Tensor:
    batch, count = valid.shape
    keep = torch.full((batch, limit), -1, device=boxes.device)
    if count and limit:
        words = triton.cdiv(count, 32 * SCAN_WORDS) * SCAN_WORDS
        overlaps = boxes.new_empty((batch, words, count), dtype=torch.int32)
        kept_bits = boxes.new_empty((batch, words), dtype=torch.int32)
        grid = (batch, triton.cdiv(count, PAIR_ROWS), triton.cdiv(count, 32))
        launch(overlap_kernel, grid, boxes.float().contiguous(), overlaps, float(thresh), count, words, ROWS=PAIR_ROWS)
        arguments = (overlaps, valid.contiguous(), kept_bits, keep, count, words, limit)
        launch(scan_kernel, (batch,), *arguments, WORDS=SCAN_WORDS, AHEAD=SCAN_AHEAD, num_warps=SCAN_WORDS)
    return keep


@triton.jit(do_not_specialize=["count", "words"])
def overlap_kernel(
    boxes: tl.tensor, overlaps: tl.tensor, thresh: float, count: int, words: int, ROWS: tl.constexpr
) -> None:
    """Set bit b of overlaps[word, i] where box 32 * word + b comes before box i and overlaps it."""
    batch, first, word = tl.program_id(0).to(tl.int64), tl.program_id(1) * ROWS, tl.program_id(2)
    if word * 32 < first + ROWS:  # the scan reads the lower triangle only
        boxes += batch * count * 4
        i = first + tl.arange(0, ROWS)
        top, left, bottom, right = load_boxes(boxes, tl.minimum(i, count - 1))
        area = (bottom - top) * (right - left)
        bits = tl.zeros([ROWS], tl.int32)
        for bit in tl.static_range(32):
            j = word * 32 + bit
            other_top, other_left, other_bottom, other_right = load_boxes(boxes, tl.minimum(j, count - 1))
            height = tl.maximum(tl.minimum(bottom, other_bottom) - tl.maximum(top, other_top), 0.0)
            width = tl.maximum(tl.minimum(right, other_right) - tl.maximum(left, other_left), 0.0)
            shared = height * width
            union = (other_bottom - other_top) * (other_right - other_left) + area - shared
            iou = tl.div_rn(shared, tl.maximum(union, 1e-12))  # `/` is approximate on a GPU
            bits |= ((iou > thresh) & (j < i)).to(tl.int32) << bit
        tl.store(overlaps + (batch * words + word) * count + i, bits, mask=i < count)


@triton.jit(do_not_specialize=["count", "words", "limit"])
def scan_kernel(
    overlaps: tl.tensor,
    valid: tl.tensor,
    kept_bits: tl.tensor,
    keep: tl.tensor,
    count: int,
    words: int,
    limit: int,
    WORDS: tl.constexpr,
    AHEAD: tl.constexpr,
) -> None:
    batch = tl.program_id(0).to(tl.int64)
    overlaps += batch * words * count
    kept_bits += batch * words
    word = tl.arange(0, WORDS)
    first_word = tl.zeros([], tl.int32)
    n_kept = tl.zeros([], tl.int32)
    while (first_word < words) & (n_kept < limit):
        i = first_word * 32 + tl.arange(0, WORDS * 32)
        inside = i < count

        # Drop what a box kept in an earlier block overlaps.
        hits = tl.zeros([WORDS, WORDS * 32], tl.int32)
        earlier = tl.zeros([], tl.int32)
        while earlier < first_word:
            for _ in tl.static_range(AHEAD):  # one program reads it all, so several loads have to be under way
                settled_word = earlier + word < first_word
                pairs = (earlier + word)[:, None] * count + i[None, :]
                rows = tl.load(overlaps + pairs, settled_word[:, None] & inside[None, :], 0)
                hits |= rows & tl.load(kept_bits + earlier + word, settled_word, 0, cache_modifier=".cg")[:, None]
                earlier += WORDS
        alive = (tl.load(valid + batch * count + i, inside, 0) != 0) & none_set(hits)

        # Within the block, each round settles at least one more box, and the fixed point is the greedy answer.
        own = (first_word + word)[:, None]
        within = tl.load(overlaps + own * count + i[None, :], inside[None, :] & (own * 32 <= i[None, :]), 0)
        kept = alive.to(tl.int32)
        changed = tl.full([], 1, tl.int32)
        while changed > 0:
            settled = (alive & none_set(within & pack(kept, WORDS)[:, None])).to(tl.int32)
            changed = tl.max(settled ^ kept, 0)
            kept = settled

        tl.store(kept_bits + first_word + word, pack(kept, WORDS))
        tl.debug_barrier()  # other threads read those words in the next block
        place = n_kept + tl.cumsum(kept, 0) - 1
        tl.store(keep + batch * limit + place, i, mask=(kept > 0) & (place < limit))
        n_kept += tl.sum(kept, 0)
        first_word += WORDS


@triton.jit
def none_set(bits: tl.tensor) -> tl.tensor:
    return tl.max((bits != 0).to(tl.int32), 0) == 0


@triton.jit
def pack(flags: tl.tensor, WORDS: tl.constexpr) -> tl.tensor:
    return tl.sum(tl.reshape(flags, [WORDS, 32]) << tl.arange(0, 32)[None, :], 1)
