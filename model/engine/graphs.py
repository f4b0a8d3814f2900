"""CUDA graphs: record a function's kernels once, then launch them all with one call.

A shape runs eagerly twice, and is recorded straight after the second time. That call is the warm-up, on the
recording's own thread: it compiles kernels, picks algorithms and makes the weights' copies.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
from ..padding import round_up
from .recorder import RECORDERS, Recorder, Replay
from .snapshot import Snapshot

MAX_SHAPES = 512  # for each of training and prediction
# In a batch of images: eight of 608x928. More keep a GPU busy without a graph, whose pool would double their memory.
MOST_VALUES = 8 * 3 * 608 * 928
ALIGNMENT = 512  # bytes, as PyTorch's allocator gives
Function = Callable[..., Sequence[Tensor]]

log = logging.getLogger("frcnn")


class Recording(NamedTuple):
    replay: Replay
    inputs: list[Tensor]
    outputs: list[Tensor]


class Graphs:
    """One graph for each shape of input that recurs. They share a pool, and one buffer for inputs and outputs."""

    def __init__(self, work: str, repeatable: bool):
        """A `repeatable` function changes nothing, so each of its graphs is tried against the eager result."""
        self.work, self.repeatable = work, repeatable
        self.reset()

    def reset(self) -> None:
        self._shapes: OrderedDict[Hashable, Recording | None] = OrderedDict()  # least recently used first
        self._snapshot: Snapshot | None = None
        self.given_up: str | None = None  # the reason
        self.drop()

    def drop(self) -> None:
        """Free the graphs and their memory. Shapes that were met are recorded again at their next call."""
        self._shapes = OrderedDict.fromkeys(self._shapes)
        self._recorder: Recorder | None = None
        self.buffer: Tensor | None = None

    def give_up(self, why: str) -> None:
        log.warning(f"{self.work} goes on without CUDA graphs, since {why}")
        self.given_up = why
        self.drop()

    def run(
        self, function: Function, inputs: Sequence[Tensor], watched: Sequence[object], settings: Hashable = None
    ) -> Sequence[Tensor]:
        """`function(*inputs)`, which depends on nothing but those, `settings`, and what `watched` holds."""
        if self.given_up or inputs[0].numel() > MOST_VALUES:
            return function(*inputs)
        if self._snapshot is None or not self._snapshot.holds(watched):
            self.reset()
            self._snapshot = Snapshot(watched, inputs[0].device)
        if not self._snapshot.recordable:
            return function(*inputs)

        key = key_of(inputs, settings)
        recurs = key in self._shapes
        self._shapes.setdefault(key, None)
        self._shapes.move_to_end(key)
        if len(self._shapes) > MAX_SHAPES:
            self._shapes.popitem(last=False)
        if (recording := self._shapes[key]) is not None:
            return replayed(recording, inputs)

        outputs = function(*inputs)
        # A function that changes its own settings, such as a sampler that counts its calls, has to keep being called.
        if (
            recurs
            and self._snapshot.holds(watched)
            and (problem := self._try_recording(key, function, inputs, outputs))
        ):
            self.give_up(problem)
        return outputs

    def replay_unchecked(self, inputs: Sequence[Tensor], settings: Hashable) -> Sequence[Tensor] | None:
        """What a repeatable function's graph gives, if it has one. That is right only if the graphs `still_hold`."""
        if (recording := self._shapes.get(key := key_of(inputs, settings))) is None:
            return None
        self._shapes.move_to_end(key)
        return replayed(recording, inputs)

    def still_hold(self, watched: Sequence[object]) -> bool:
        return self._snapshot is not None and self._snapshot.holds(watched)

    def _try_recording(
        self, key: Hashable, function: Function, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> str | None:
        """Returns what went wrong, as text: the error itself would keep the failed graph's memory alive."""
        try:
            recording = self._record(function, inputs, outputs)
            if self.repeatable and not all(map(agree, replayed(recording, inputs), outputs)):
                return "a replay gave other results than the eager call"
        except Exception as error:
            return f"recording one failed: {ops.first_line(error.__context__ or error)}"
        self._shapes[key] = recording
        return None

    def _record(self, function: Function, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Recording:
        device, tensors = inputs[0].device, [*inputs, *outputs]
        lengths = [round_up(x.numel() * x.element_size(), ALIGNMENT) for x in tensors]
        if self._recorder is None or self.buffer is None or sum(lengths) > len(self.buffer):
            # A pool never shrinks, and a larger shape fits none of its blocks. Begun with the largest, it serves all.
            self.drop()
            self._recorder = RECORDERS[device.type](device)
            self.buffer = torch.empty(sum(lengths), dtype=torch.uint8, device=device)
        parts = self.buffer[: sum(lengths)].zero_().split(lengths)
        statics = [shaped_like(x, part) for x, part in zip(tensors, parts, strict=True)]
        static_inputs, static_outputs = statics[: len(inputs)], statics[len(inputs) :]
        copy_all(static_inputs, inputs)
        # The outputs leave the pool within the graph, so nothing stays allocated there to split its blocks.
        replay = self._recorder.record(lambda: copy_all(static_outputs, function(*static_inputs)))
        return Recording(replay, static_inputs, static_outputs)


class ModelGraphs:
    """Training and prediction need blocks of other sizes, and so have a pool each."""

    def __init__(self) -> None:
        self.enabled = True
        self.training = Graphs("training", repeatable=False)
        self.prediction = Graphs("prediction", repeatable=True)

    def exist_on(self, device: torch.device) -> bool:
        return device.type in RECORDERS

    def reset(self) -> None:
        self.training.reset()
        self.prediction.reset()

    def make_room(self, needy: Graphs) -> bool:
        """Free memory for work that has run out of it: first the other work's graphs, then its own. False if none."""
        other = self.prediction if needy is self.training else self.training
        if other.buffer is not None:
            other.drop()
        elif needy.buffer is not None:
            needy.give_up("memory ran out")
        else:
            return False
        return True


def key_of(inputs: Sequence[Tensor], settings: Hashable) -> Hashable:
    return settings, tuple((x.shape, x.dtype) for x in inputs)


def replayed(recording: Recording, inputs: Sequence[Tensor]) -> list[Tensor]:
    results = [torch.empty_like(output) for output in recording.outputs]  # if memory runs out, nothing has happened yet
    copy_all(recording.inputs, inputs)
    recording.replay()
    copy_all(results, recording.outputs)
    return results


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def shaped_like(x: Tensor, memory: Tensor) -> Tensor:
    dense = torch.empty_like(x, device="meta")
    return memory.view(x.dtype).as_strided(dense.shape, dense.stride())


def agree(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found, expected, rtol=1e-3, atol=1e-3, equal_nan=True)
