"""One training step around the losses: the gradients, the guard, the update, and what to do if memory runs out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

from .. import ops
from .memory import StepTooLarge, advising, unless_out_of_memory
from .meters import Answered, Meters
from .network import Network
from .optimizer import Optimizer
from .snapshot import parts_of
from .training_batch import TrainingBatch

Losses = Callable[[TrainingBatch], tuple[Sequence[Tensor], Answered, Answered]]  # the last loss is the total


class Averager(Protocol):
    """Averages tensors over the processes of a run."""

    def store(self, tensors: Sequence[Tensor]) -> None: ...

    def average(self) -> list[Tensor]: ...


class Step:
    def __init__(self, net: Network, optimizer: Optimizer, meters: Meters, losses: Losses, settings: Sequence[object]):
        """`settings` are whatever `losses` depends on, besides the model."""
        self.net, self.optimizer, self.meters = net, optimizer, meters
        self.losses, self.settings = losses, settings
        self.scales_loss = net.runtime.dtype(net.device) == torch.float16
        self.parameters: list[Tensor] = []

    def take(self, make_batch: Callable[[], TrainingBatch], averager: Averager | None) -> Tensor:
        """Returns the losses in one tensor."""
        runtime = self.net.runtime
        if runtime.precision == "int8":
            raise ValueError("precision int8 is for prediction; train in auto, fp32, bf16 or fp16")
        with runtime.lock, torch.enable_grad(), advising(self.advice):
            if not self.net.training:
                self.net.train()
            return self.optimizer.step(instead=partial(self._guarded, make_batch, averager))

    @property
    def advice(self) -> str:
        return f"{self.net.device} ran out of memory while training; lower --batch-size, or --min-size and --max-size"

    def _guarded(self, make_batch: Callable[[], TrainingBatch], averager: Averager | None) -> Tensor:
        """A step that is not taken leaves the buffers, such as a batch norm's statistics, as they were."""
        buffers, graphs = changing_buffers(self.net), self.net.runtime.graphs
        before = [buffer.clone() for buffer in buffers]
        while (outcome := unless_out_of_memory(partial(self._attempt, make_batch, averager))) is None:
            for buffer, old in zip(buffers, before, strict=True):
                buffer.detach().copy_(old)
            if not graphs.make_room(graphs.training):
                raise StepTooLarge(self.advice)
        losses, finite = outcome
        for buffer, old in zip(buffers, before, strict=True):
            buffer.detach().copy_(torch.where(finite, buffer, old))
        return losses

    def _attempt(self, make_batch: Callable[[], TrainingBatch], averager: Averager | None) -> Sequence[Tensor]:
        runtime = self.net.runtime
        with runtime.using_backend(self.net.device):
            self.parameters = self.optimizer.follow()
            self.meters.follow(self.net)
            if averager is None:
                outcome = self._run(lambda *batch: self._update(*self._gradients(*batch)), make_batch(), None)
                runtime.weights.updated_together(self.parameters)  # a replay runs none of the update's Python
                return outcome

            # Processes meet new shapes at different times, so the exchange stays outside the graph.
            def store(*batch: Tensor) -> Sequence[Tensor]:
                averager.store(self._gradients(*batch))
                return ()

            self._run(store, make_batch(), averager)
            with advising(self.advice):  # the others have exchanged once, and would not do it again
                return self._update(*averager.average())

    def _run(self, function: Callable[..., Sequence[Tensor]], batch: TrainingBatch, extra: object) -> Sequence[Tensor]:
        net = self.net
        if not net.can_record():
            return function(*batch)
        watched = [*parts_of(net), *self.optimizer.baked_in(), *self.settings, self.meters, extra]
        return net.runtime.graphs.training.run(function, batch, watched)

    def _gradients(self, *tensors: Tensor) -> list[Tensor]:
        """The losses in one tensor, followed by the gradient of each parameter that learns."""
        batch = TrainingBatch(*tensors)
        with self.net.runtime.weights.as_leaves() as leaves:
            losses, rpn, head = self.losses(batch)
        loss = losses[-1] * self.optimizer.loss_scale if self.scales_loss else losses[-1]
        grads = gradients(loss, self.parameters, leaves)
        self.meters.add_answers(rpn, head)
        # A fused ReLU turns NaN into 0, so a spoilt image would otherwise pass for a blank one.
        return [torch.where(batch.imgs.sum().isfinite(), torch.stack(list(losses)).detach(), torch.nan), *grads]

    def _update(self, losses: Tensor, *grads: Tensor) -> Sequence[Tensor]:
        with advising(self.advice):  # some weights have changed by then, so it must not be tried again
            finite = self.optimizer.update(dict(zip(self.parameters, grads, strict=True)), losses[-1], self.scales_loss)
            self.meters.add_losses(losses, finite)
            return [losses.clone(), finite]


def gradients(loss: Tensor, parameters: Sequence[Tensor], leaves: dict[Tensor, Tensor]) -> list[Tensor]:
    """A parameter's gradient arrives at its copy from fused layers, and at itself from any others."""
    found = torch.autograd.grad(loss, [*parameters, *leaves.values()], allow_unused=True)
    at_copies = dict(zip(leaves, found[len(parameters) :], strict=True))
    grads = []
    for parameter, own in zip(parameters, found, strict=False):
        parts = [part for part in (own, at_copies.get(parameter)) if part is not None]
        grads.append(sum(parts[1:], parts[0]) if parts else torch.zeros_like(parameter))
    return grads


def changing_buffers(net: nn.Module) -> list[Tensor]:
    modules = [module for module in net.modules() if not isinstance(module, ops.FrozenNorm | FrozenBatchNorm2d)]
    return [
        buffer
        for module in modules
        for name, buffer in module._buffers.items()
        if buffer is not None and name not in module._non_persistent_buffers_set
    ]
