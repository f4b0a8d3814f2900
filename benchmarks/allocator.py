"""A call's allocations, traced on meta tensors, and a model of what PyTorch's CUDA allocator reserves for them."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

MIB = 1 << 20
NO_NEW_MEMORY = (torch.ops.aten._unsafe_view.default, torch.ops.aten._lazy_clone.default)


class Allocations(TorchDispatchMode):
    """Records (name, bytes) for each new storage, and (name, 0) when it is freed."""

    def __init__(self):
        super().__init__()
        self.events = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if not op.is_view and op not in NO_NEW_MEMORY:
            given = {x.untyped_storage() for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)}
            for x in filter(torch.is_tensor, tree_leaves(result)):
                storage, name = x.untyped_storage(), len(self.events)
                if x.is_meta and storage not in given and storage.nbytes():
                    self.events.append((name, storage.nbytes()))
                    weakref.finalize(storage, self.events.append, (name, 0))
        return result

    def survivors(self):
        freed = {name for name, size in self.events if not size}
        return [(name, size) for name, size in self.events if name not in freed]


class Pool:
    """Best fit within segments, whose blocks split and merge. A segment is never given back."""

    def __init__(self):
        self.segments, self.reserved = [], 0  # each is (small, [[bytes, free], ...])

    def play(self, events):
        """Whatever is still allocated at the end is freed."""
        live = {}
        for name, size in events:
            if size:
                live[name] = self.take(-(-size // 512) * 512)
            else:
                self.free(*live.pop(name))
        for _, blocks in self.segments:
            blocks[:] = [[sum(size for size, _ in blocks), True]]
        return self

    def take(self, size):
        small = size <= MIB
        fits = [
            (room, segment, at)
            for segment, (kind, blocks) in enumerate(self.segments)
            for at, (room, free) in enumerate(blocks)
            if kind == small and free and room >= size
        ]
        if not fits:
            room = 2 * MIB if small else 20 * MIB if size < 10 * MIB else -(-size // (2 * MIB)) * 2 * MIB
            fits = [(room, len(self.segments), 0)]
            self.segments.append((small, [[room, True]]))
            self.reserved += room
        room, segment, at = min(fits)
        blocks = self.segments[segment][1]
        split = room - size >= 512 if small else room - size > MIB
        blocks[at : at + 1] = [[size, False], [room - size, True]] if split else [[room, False]]
        return blocks, blocks[at]

    @staticmethod
    def free(blocks, block):
        block[1] = True
        at = next(index for index, other in enumerate(blocks) if other is block)
        if at + 1 < len(blocks) and blocks[at + 1][1]:
            block[0] += blocks.pop(at + 1)[0]
        if at and blocks[at - 1][1]:
            blocks[at - 1][0] += blocks.pop(at)[0]
