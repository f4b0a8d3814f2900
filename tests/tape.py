"""CUDA graphs on a CPU, under the product's own policy: a tape notes a function's operators, and plays them again."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import model
from model.engine import recorder
from model.ops import portable

# These read values on the host, as a GPU's kernels do not, so each is hidden in one operator.
library = torch.library.Library("taped", "FRAGMENT")
for schema in (
    "nms(Tensor boxes, Tensor valid, float thresh, int limit) -> Tensor",
    "zero_padding(Tensor(a!) x, Tensor sizes) -> ()",
):
    name = library.define(schema)
    library.impl(name, getattr(portable, name), "CPU")
CHOICE = model.ops.Choice(
    model.ops.Backend(nms=torch.ops.taped.nms, zero_padding=torch.ops.taped.zero_padding), {"nms": "taped"}
)


class Tape(TorchDispatchMode):
    """Like a graph, it keeps every number and every tensor that it met, and runs no Python again."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        for argument, value in zip(func._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(x, x.clone()) for x in tree_leaves(value)]
        if func is torch.ops.aten.native_batch_norm.default:  # its schema does not admit to writing the statistics
            self.overwritten += [(x, x.clone()) for x in args[3:5]]
        result = func(*args, **kwargs or {})
        if (
            not func.is_view
            and torch.Tag.inplace_view not in func.tags
            and func is not torch.ops.aten._lazy_clone.default
        ):
            self.calls.append((func, args, kwargs or {}, result))
        return result

    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for func, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if torch.is_tensor(old) and new is not None:
                    old.data.copy_(new)


class Recorder:
    def __init__(self, tapes):
        self.tapes = tapes

    def record(self, function):
        tape = Tape()
        try:
            with torch.random.fork_rng([]), tape:
                function()
        finally:
            tape.undo()
        self.tapes.append(tape)
        return tape.replay


def use_tapes(monkeypatch):
    """Returns the list that each tape joins."""
    tapes = []
    monkeypatch.setitem(recorder.RECORDERS, "cpu", lambda device: Recorder(tapes))
    monkeypatch.setattr(model.ops, "fastest", lambda *_: CHOICE)
    return tapes
