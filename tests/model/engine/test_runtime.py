import copy

import pytest
import tiny
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from model.engine import choose_device
from trainer import FasterRCNNTrainer

BUILD = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120"]


def install(monkeypatch, capabilities, build=BUILD):
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: len(capabilities),
        "get_arch_list": lambda: build,
        "get_device_capability": capabilities.__getitem__,
        "get_device_name": lambda index: "card",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)


@pytest.mark.parametrize(
    ("capabilities", "build", "chosen"),
    [
        ([(8, 9)], BUILD, "cuda"),
        ([(6, 1)], BUILD, "cpu"),
        ([(7, 0)], BUILD, "cpu"),
        ([(13, 0)], BUILD, "cpu"),
        ([(13, 0)], [*BUILD, "compute_120"], "cuda"),
        ([(6, 1), (8, 6)], BUILD, "cuda:1"),
        ([(9, 4)], ["gfx90a", "gfx942"], "cuda"),
    ],
)
def test_auto_takes_only_a_gpu_that_torch_has_code_for(monkeypatch, notices, capabilities, build, chosen):
    install(monkeypatch, capabilities, build)
    assert str(choose_device()) == chosen
    assert len(notices()) == (chosen != "cuda")


def test_naming_a_gpu_without_code_is_an_error(monkeypatch):
    install(monkeypatch, [(6, 1)])
    with pytest.raises(ValueError, match=r"no code for the card \(sm_61\)"):
        choose_device("cuda")


def test_precision_is_checked_and_half_points_to_it(narrow):
    net = tiny.network()
    with pytest.raises(ValueError, match="unknown precision 'fp23'"):
        net.runtime.precision = "fp23"
    for convert in (net.half, net.double, lambda: FasterRCNNTrainer(net).to(torch.bfloat16)):
        with pytest.raises(ValueError, match=r"runtime\.precision"):
            convert()
    assert net.runtime.precision == "fp32" and len(tiny.detections(net.float())[0])


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.name())
        return func(*args, **kwargs or {})


def test_plain_is_modules_and_torchvision_with_no_copies_or_graphs(tapes):
    net = tiny.network(0, "bf16")
    net.runtime.plain = True
    with Operators() as operators:
        for _ in range(3):
            FasterRCNNTrainer(net).train_step(*tiny.example())
            tiny.detections(net)
    assert {name.split("::")[0] for name in operators.names} - {"profiler"} == {"aten", "torchvision"}
    assert {"torchvision::roi_pool", "torchvision::nms"} <= operators.names
    assert not tapes and all(net.runtime.weights.existing(p) is None for p in net.parameters())
    assert copy.deepcopy(net).describe_paths() == "on cpu in bf16, with plain PyTorch"


def test_a_gpu_pads_images_only_for_an_extractor_that_keeps_padding_out(narrow):
    net = tiny.network().to("meta")
    assert net.canvas_size((600, 801)) == (608, 832)
    net.extractor = torch.nn.Sequential(*net.extractor)
    assert net.canvas_size((600, 801)) == (600, 801)
