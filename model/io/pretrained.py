"""ImageNet weights for a new model, from huggingface.co or from a file."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..ops import first_line
from .files import CheckpointError, read_tensors

Pretrained = bool | str | os.PathLike[str]

# These are torchvision's own ImageNet weights.
VGG16_REPOSITORY, RESNET_REPOSITORY = "timm/vgg16.tv_in1k", "timm/resnet{}.tv_in1k"
TORCHVISION_FIRST_FILTER_ROW = (-0.5537, 0.1427, 0.5290)


def weights_to_be_replaced(replaced: bool) -> AbstractContextManager[Any]:
    """If so, layers built inside leave their memory as they find it: drawing 134M numbers takes a second."""
    return NoRandomWeights() if replaced else nullcontext()


class NoRandomWeights(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_, Tensor.normal_, Tensor.uniform_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


def load_vgg16(extractor: nn.Module, classifier: nn.Sequential, source: Pretrained, caffe: bool) -> None:
    if caffe and source is True:
        raise CheckpointError("Caffe's VGG16 is not downloaded: pass its file as pretrained= or --caffe-pretrain-path")
    path = locate(source, VGG16_REPOSITORY)
    saved = read_tensors(path)
    layers = {f"features.{name}": layer for name, layer in extractor.named_children() if isinstance(layer, nn.Conv2d)}
    # timm stores fc6 and fc7 as convolutions; Caffe's converted file numbers them 1 and 4.
    fc_names = [
        ("pre_logits.fc1", "pre_logits.fc2"),
        ("classifier.1", "classifier.4"),
        ("classifier.0", "classifier.3"),
    ]
    names = next((pair for pair in fc_names if f"{pair[0]}.weight" in saved), fc_names[-1])
    linears = [layer for layer in classifier if isinstance(layer, nn.Linear)]
    for name, layer in [*layers.items(), *zip(names, linears, strict=True)]:
        layer.load_state_dict(pick(saved, f"{name}.", layer, path, "VGG16"), assign=True)
    if caffe and is_torchvision_filter(saved["features.0.weight"]):
        raise CheckpointError(f"{path}: these are torchvision's weights, and Caffe's normalisation would be wrong")


def load_resnet(body: nn.Module, depth: int, source: Pretrained) -> None:
    path = locate(source, RESNET_REPOSITORY.format(depth))
    body.load_state_dict(pick(fold_batch_norms(read_tensors(path)), "", body, path, f"ResNet-{depth}"))


def is_torchvision_filter(weight: Tensor) -> bool:
    """Whether this is the first convolution of torchvision's VGG16, which training leaves frozen."""
    row = torch.tensor(TORCHVISION_FIRST_FILTER_ROW)
    return torch.allclose(weight[0, 0, 0].float(), row, atol=5e-3) and abs(weight.float().norm().item() - 10.427) < 0.05


def fold_batch_norms(saved: Mapping[str, Tensor], eps: float = 1e-5) -> dict[str, Tensor]:
    """Replace each batch norm's tensors by the scale and the shift that they amount to."""
    state = dict(saved)
    for prefix in [key.removesuffix("running_var") for key in saved if key.endswith(".running_var")]:
        weight, bias, mean, variance = (
            state.pop(prefix + name).float() for name in ("weight", "bias", "running_mean", "running_var")
        )
        state.pop(prefix + "num_batches_tracked", None)
        scale = state[prefix + "scale"] = weight * (variance + eps).rsqrt()
        state[prefix + "shift"] = bias - mean * scale
    return state


def pick(saved: Mapping[str, Tensor], prefix: str, module: nn.Module, path: str, network: str) -> dict[str, Tensor]:
    state = {}
    for name, expected in module.state_dict().items():
        found = saved.get(prefix + name)
        if not isinstance(found, Tensor) or found.numel() != expected.numel():
            raise CheckpointError(f"{path}: not an ImageNet {network}: {prefix}{name} is missing or of another size")
        state[name] = found.float().reshape(expected.shape).contiguous()
    return state


def locate(source: Pretrained, repository: str) -> str:
    if not isinstance(source, bool):
        return os.fspath(source)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, "model.safetensors")
    try:
        return cached if isinstance(cached, str) else hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # the hub's client raises its own errors and its HTTP library's
        raise CheckpointError(
            f"cannot download the ImageNet weights ({root_cause(error)}); fetch model.safetensors from "
            f"https://huggingface.co/{repository} and pass it as --pretrained=PATH"
        ) from error


def root_cause(error: BaseException) -> str:
    """The hub's client reports a refusal, a missing file and a dead network alike, with the real error as its cause."""
    while True:
        if (response := getattr(error, "response", None)) is not None:
            return f"the hub answered {response.status_code}"
        if error.__cause__ is None:
            return first_line(error)
        error = error.__cause__
