"""SGD and Adam that decide on the device whether a step is safe to take, and write the weights' copies as they go."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .network import Network, uncompiled

STEPS_PER_DOUBLING = 2000  # of the fp16 loss scale
WEIGHTS, BIASES, BACKBONE = 0, 1, 2  # in `param_groups`; a backbone with its own rate has two more such groups


class Optimizer(torch.optim.Optimizer):
    """Biases get twice the learning rate and no weight decay. `clip_norm` > 0 bounds the norm of the whole gradient.

    The backbone learns at `backbone_lr` times the rate. With `decoupled_decay`, Adam is AdamW.

    It follows the model: a layer that is added, replaced, frozen or thawed is taken up at the next step.
    """

    def __init__(
        self,
        net: Network,
        lr: float,
        weight_decay: float,
        use_adam: bool = False,
        clip_norm: float = 0,
        backbone_lr: float = 1,
        decoupled_decay: bool = False,
    ):
        if decoupled_decay and not use_adam:
            raise ValueError("decoupled_decay makes Adam into AdamW, so it needs use_adam")
        self.use_adam, self.clip_norm, self.decoupled_decay = use_adam, clip_norm, decoupled_decay
        self._net = net
        self._shares = [1, 2] if backbone_lr == 1 else [1, 2, backbone_lr, 2 * backbone_lr]  # of `lr`, for each group
        groups: list[dict[str, Any]] = [
            {"params": [], "lr": share * lr, "weight_decay": 0.0 if index % 2 == BIASES else weight_decay}
            for index, share in enumerate(self._shares)
        ]
        smoothing = {"betas": (0.9, 0.999), "eps": 1e-8} if use_adam else {"momentum": 0.9}
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, **smoothing})
        self._counters = {
            "steps": torch.zeros(()),
            "skipped_in_a_row": torch.zeros(()),
            "loss_scale": torch.tensor(1024.0),
        }
        self._rates = torch.zeros(0)  # on the device, so that a CUDA graph sees them change
        self._rates_written: list[float] = []
        self._regroup()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "step"}  # a scheduler wraps that

    @property
    def lr(self) -> float:
        """The weights' rate. Setting it moves the biases' and the backbone's too."""
        return self.param_groups[WEIGHTS]["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        for group, share in zip(self.param_groups, self._shares, strict=False):
            group["lr"] = share * lr

    @property
    def loss_scale(self) -> Tensor:
        """What an fp16 loss is multiplied by, so that small gradients do not vanish."""
        return self._counters["loss_scale"]

    @property
    def skipped_in_a_row(self) -> int:
        """How many of the latest steps were not finite. Reading it waits for the device."""
        return int(self._counters["skipped_in_a_row"])

    def step(self, closure: Callable[[], Any] | None = None, *, instead: Callable[[], Any] | None = None) -> Any:
        """Apply each parameter's `.grad`, as any optimiser does.

        `train_step` passes its whole work as `instead`, so that schedulers and step hooks see it as a step.
        """
        if instead is not None:
            return instead()
        with torch.enable_grad():
            loss = closure() if closure else None
        with self._net.runtime.using_backend(self._net.device):
            parameters = self.follow()
            grads = {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}
            if grads:
                self.update(grads, torch.zeros((), device=self._net.device))
        return loss

    def follow(self) -> list[Tensor]:
        """Catch up with the model and the rates, which a CUDA graph cannot do. Returns the parameters that learn."""
        self._regroup()
        device = self._net.device
        self._counters = {name: value.to(device) for name, value in self._counters.items()}
        rates = [float(group["lr"]) for group in self.param_groups]
        if (len(self._rates), self._rates.device) != (len(rates), device):
            self._rates, self._rates_written = torch.zeros(len(rates), device=device), []
        if rates != self._rates_written:
            for slot, rate in zip(self._rates, rates, strict=True):
                slot.fill_(rate)
            self._rates_written = rates

        learning = [p for group in self.param_groups for p in group["params"] if p.requires_grad]
        for parameter in learning:
            if parameter.dtype != torch.float32:
                raise ValueError(
                    f"parameters must be float32, not {parameter.dtype}; set net.runtime.precision instead"
                )
            for name in self._moment_names:
                self.state[parameter][name] = laid_out_like(parameter, self.state[parameter].get(name))
        self._net.runtime.weights.refresh()
        return learning

    def baked_in(self) -> list[object]:
        """All that a recorded `update` takes for granted."""
        values: list[object] = [self.clip_norm, self.decoupled_decay, self._rates, *self._counters.values()]
        for group in self.param_groups:
            values += [
                group["weight_decay"],
                *((*group["betas"], group["eps"]) if self.use_adam else [group["momentum"]]),
            ]
            values += group["params"]
        return values + [moment for moments in self.state.values() for moment in moments.values()]

    @torch.no_grad()
    def update(self, grads: dict[Tensor, Tensor], loss: Tensor, scaled: bool = False) -> Tensor:
        """Apply the gradients, unless they or the loss are not finite. Returns whether it did, as a tensor."""
        counters, copies = self._counters, self._net.runtime.weights
        grad_scale = self.loss_scale if scaled else torch.ones_like(loss)
        # fp16 has no room for the norm. bf16 has, and on a CPU asking for fp32 would copy every gradient.
        norm = total_norm(list(grads.values()), wide=scaled or not loss.is_cpu) / grad_scale
        finite = (norm + loss).isfinite()
        if self.clip_norm > 0:
            grad_scale = grad_scale * (norm / self.clip_norm).clamp(min=1)
        counters["steps"].add_(finite)
        counters["skipped_in_a_row"].add_(1).mul_(~finite)

        found_inf, sgd_update = (~finite).float(), ops.current().backend.sgd_update
        for group, lr in zip(self.param_groups, self._rates, strict=True):
            step = ops.SgdStep(lr, grad_scale, found_inf, group["weight_decay"], group.get("momentum", 0))
            for parameter in filter(grads.__contains__, group["params"]):
                grad, state, copy = grads[parameter], self.state[parameter], copies.existing(parameter)
                if self.use_adam:
                    self._adam_update(parameter, grad, copy, step, group)
                else:
                    sgd_update(parameter, grad, state["momentum"], copy, step)
        copies.updated_together(grads)

        if scaled:
            growth = torch.where(counters["steps"] % STEPS_PER_DOUBLING == 0, 2.0, 1.0)
            self.loss_scale.mul_(torch.where(finite, growth, 0.5)).clamp_(1, 65536)
        return finite

    def _adam_update(
        self, weight: Tensor, grad: Tensor, copy: Tensor | None, step: ops.SgdStep, group: dict[str, Any]
    ) -> None:
        options = {name: value for name, value in step._asdict().items() if name != "momentum"}
        options |= dict(zip(("beta1", "beta2"), group["betas"], strict=True))
        options |= {"eps": group["eps"], "amsgrad": False, "maximize": False}
        fused = torch.ops.aten._fused_adamw_ if self.decoupled_decay else torch.ops.aten._fused_adam_
        for lists in ops.in_chunks(weight, grad, [self.state[weight][name] for name in self._moment_names], copy):
            fused.tensor_lr(*lists, [], [self._counters["steps"]], **options)

    @property
    def _moment_names(self) -> tuple[str, ...]:
        return ("mean", "square") if self.use_adam else ("momentum",)

    def _regroup(self) -> None:
        """A parameter stays in whichever group it has been put."""
        present: dict[Tensor, str] = {parameter: name for name, parameter in self._net.named_parameters()}
        grouped: set[Tensor] = set()
        for group in reversed(self.param_groups):
            group["params"] = [p for p in group["params"] if p in present and p not in grouped]
            grouped.update(group["params"])
        for parameter, name in present.items():
            if parameter not in grouped:
                own_rate = len(self._shares) > BACKBONE and uncompiled(name).startswith(self._net.backbone_prefix)
                index = (BACKBONE if own_rate else 0) + (BIASES if name.endswith("bias") else WEIGHTS)
                self.param_groups[index]["params"].append(parameter)
        for gone in self.state.keys() - present.keys():
            del self.state[gone]

    def state_dict(self) -> dict[str, Any]:
        tensors = {"rates": torch.tensor([group["lr"] for group in self.param_groups]), **self._counters}
        for name, parameter in self._net.stored_parameters():
            tensors |= {f"{name}/{moment}": value for moment, value in self.state.get(parameter, {}).items()}
        return {"lr": float(self.lr), "use_adam": self.use_adam, "tensors": tensors}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["use_adam"] != self.use_adam:
            raise ValueError(f"the optimiser's state was saved with use_adam={state_dict['use_adam']}")
        tensors = state_dict["tensors"]
        for group, rate in zip(self.param_groups, tensors["rates"].tolist(), strict=False):
            group["lr"] = rate
        self.param_groups[WEIGHTS]["lr"] = state_dict["lr"]  # not rounded to fp32
        self._counters = {name: tensors[name].clone() for name in self._counters}
        self.state.clear()
        for name, parameter in self._net.stored_parameters():
            for moment in self._moment_names:
                if (saved := tensors.get(f"{name}/{moment}")) is not None:
                    self.state[parameter][moment] = saved.clone()


def laid_out_like(parameter: Tensor, moment: Tensor | None) -> Tensor:
    """The fused updates walk a weight and its moments by one index. Zeros, because a first step may be skipped."""
    if moment is None or moment.shape != parameter.shape:
        return torch.zeros_like(parameter)
    if (moment.device, moment.stride()) != (parameter.device, parameter.stride()):
        return torch.empty_like(parameter).copy_(moment)
    return moment


def total_norm(tensors: Sequence[Tensor], wide: bool) -> Tensor:
    by_dtype = defaultdict(list)  # a list of one type takes one kernel
    for tensor in tensors:
        by_dtype[tensor.dtype].append(tensor)
    dtype = torch.float32 if wide else None
    norms = [torch.stack(torch._foreach_norm(alike, 2, dtype=dtype)).float() for alike in by_dtype.values()]
    return torch.linalg.vector_norm(torch.cat(norms))
