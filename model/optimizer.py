"""SGD and Adam that decide on the device whether a step is safe to take, and keep the working weights current."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import backends
from .weights import Weight

SGD: Any = {"momentum": 0.9, "dampening": 0.0, "nesterov": False, "is_first_step": False, "maximize": False}
ADAM: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
CPU_CHUNK = 1 << 18  # elements that stay in the cache between the cast, the update and the copy
STEPS_PER_DOUBLING = 2000  # of the fp16 loss scale


class Optimizer:
    """Biases get twice the learning rate and no weight decay. `clip_norm` > 0 bounds the norm of the whole gradient."""

    def __init__(self, net: nn.Module, lr: float, weight_decay: float, use_adam: bool = False, clip_norm: float = 0):
        self.weight_decay, self.use_adam, self.clip_norm = weight_decay, use_adam, clip_norm
        self._net = net
        self._lr = lr
        self._state: dict[str, Tensor] = {
            "rates": torch.tensor([lr, 2 * lr]),
            "steps": torch.zeros(()),
            "skipped_in_a_row": torch.zeros(()),
            "loss_scale": torch.tensor(1024.0),
        }

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, lr: float) -> None:
        if lr != self._lr:  # in place, so that a CUDA graph sees it
            self._lr = lr
            self._state["rates"][0].fill_(lr)
            self._state["rates"][1].fill_(2 * lr)

    @property
    def loss_scale(self) -> Tensor:
        """What an fp16 loss is multiplied by, so that small gradients do not vanish."""
        return self._state["loss_scale"]

    @property
    def skipped_in_a_row(self) -> int:
        """How many of the latest steps were not finite. Reading it waits for the device."""
        return int(self._state["skipped_in_a_row"])

    def follow(self, weights: Sequence[Weight]) -> None:
        """Give each weight its zeroed moments, unless it has them, and move all state to the weights' device."""
        names = {id(parameter): name for name, parameter in self._net.named_parameters()}
        device = weights[0].parameter.device
        state = self._state = {key: value.to(device) for key, value in self._state.items()}
        self._slots = []
        for weight in weights:
            name, parameter = names[id(weight.parameter)], weight.parameter
            keys = [f"{name}/{moment}" for moment in (("mean", "square") if self.use_adam else ("momentum",))]
            for key in keys:
                if key not in state or state[key].shape != parameter.shape:
                    state[key] = torch.zeros_like(weight.master)
            self._slots.append((weight, name.endswith("bias"), [state[key] for key in keys]))

    def step(self, grads: Sequence[Tensor], loss: Tensor, scaled: bool = False) -> Tensor:
        """Apply the gradients, unless they or the loss are not finite. Returns whether it did, as a tensor."""
        state = self._state
        # fp16 has no room for the norm. bf16 has, and on a CPU asking for fp32 would copy every gradient.
        wide = scaled or not loss.is_cpu
        norms = torch._foreach_norm(list(grads), 2, dtype=torch.float32 if wide else None)
        grad_scale = self.loss_scale if scaled else torch.ones_like(loss)
        norm = torch.linalg.vector_norm(torch.stack(norms).float()) / grad_scale
        finite = (norm + loss).isfinite()
        if self.clip_norm > 0:
            grad_scale = grad_scale * (norm / self.clip_norm).clamp(min=1)
        state["steps"].add_(finite)
        state["skipped_in_a_row"].add_(1).mul_(~finite)

        guard = {"grad_scale": grad_scale, "found_inf": (~finite).float()}
        for (weight, is_bias, moments), grad in zip(self._slots, grads, strict=True):
            options = {"lr": state["rates"][int(is_bias)], "weight_decay": 0.0 if is_bias else self.weight_decay}
            self._update(weight.master, grad, weight.working, moments, options | guard)

        if scaled:
            growth = torch.where(state["steps"] % STEPS_PER_DOUBLING == 0, 2.0, 1.0)
            self.loss_scale.mul_(torch.where(finite, growth, 0.5)).clamp_(1, 65536)
        return finite

    def _update(self, weight: Tensor, grad: Tensor, working: Tensor, moments: list[Tensor], options: Any) -> None:
        as_kernel_expects = weight.is_contiguous() and (
            weight.dim() != 4 or working.is_contiguous(memory_format=torch.channels_last)
        )
        if not self.use_adam and as_kernel_expects and backends.uses_kernels(weight):
            backends.backend(weight).sgd_update(weight, grad, moments[0], working, momentum=SGD["momentum"], **options)
            return
        tensors = torch.atleast_1d([weight, grad, working, *moments])
        rows = max(1, CPU_CHUNK // tensors[0][0].numel()) if weight.is_cpu else len(tensors[0])
        for part, grad_part, working_part, *moment_parts in zip(*(t.split(rows) for t in tensors), strict=True):
            lists: Any = [[part], [torch.empty_like(part).copy_(grad_part)], *([moment] for moment in moment_parts)]
            if self.use_adam:
                torch.ops.aten._fused_adam_.tensor_lr(*lists, [], [self._state["steps"]], **ADAM, **options)
            else:
                torch.ops.aten._fused_sgd_.tensor_lr(*lists, **SGD, **options)
            working_part.copy_(part)

    def state_dict(self) -> dict[str, Any]:
        return {"lr": self.lr, "use_adam": self.use_adam, "tensors": dict(self._state)}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved["use_adam"] != self.use_adam:
            raise ValueError(f"the optimiser's state was saved with use_adam={saved['use_adam']}")
        self._lr = saved["lr"]
        self._state = {key: value.clone() for key, value in saved["tensors"].items()}
