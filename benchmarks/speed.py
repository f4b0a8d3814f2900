"""Print the speed table: a training step and a prediction beside torchvision's, then the commands.

python benchmarks/speed.py [--device=cuda] [--only=TEXT,TEXT] [--rounds=7] [--precision=fp32] [--compiled] [--untuned]

`--only` keeps the rows whose name has one of those texts. `--compiled` adds the tuned peer with a compiled extractor,
and `--untuned` the peer as it comes.
"""

import gc
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parent.parent))

import command_line
import fire
import floor
import numpy as np
import torch
from peer import Peer
from timing import milliseconds, photograph, print_header, print_row, ratio, timings

import model
from trainer import FasterRCNNTrainer


class Case(NamedTuple):
    name: str
    image: tuple = (375, 500)
    sides: tuple = (600, 1000)  # min_size and max_size
    batch: int = 1
    boxes: int = 3
    classes: int = 20
    backbone: str = "vgg16"
    int8: bool = False


CASES = [
    Case("usual: 600x800", int8=True),
    Case("batch 8", batch=8),
    Case("small: 225x300", sides=(225, 1000)),
    Case("odd: 877x531", image=(413, 250), sides=(531, 1000)),
    Case("large: 3000x4000 to 900x1200", image=(3000, 4000), sides=(900, 1500)),
    Case("1,000 boxes", boxes=1000),
    Case("1 class", classes=1),
    Case("200 classes", classes=200),
    Case("ResNet-50-FPN: batch 2, 800x1066", sides=(800, 1333), batch=2, backbone="resnet50-fpn", int8=True),
    Case("light: ResNet-18-FPN, 480x640", sides=(480, 800), backbone="resnet18-fpn", int8=True),
]


def build(case, device, precision="auto"):
    torch.manual_seed(0)
    settings = {"min_size": case.sides[0], "max_size": case.sides[1], "precision": precision}
    net = model.BACKBONES[case.backbone](case.classes, pretrained=False, **settings)
    net.freeze_early_layers()  # as with ImageNet's weights, and as the peer's are
    return net.to(device)


def training_inputs(case, net):
    """Ours and the peer's, both already resized and on the device."""
    image = torch.from_numpy(photograph(net.preprocessor.resized_size(case.image))).to(net.device)
    bbox = model.random_boxes(case.boxes, min(image.shape[1:]) - 32, rng=0).to(net.device)
    bbox[:, 2:] += 32
    label = torch.arange(case.boxes, device=net.device) % case.classes
    imgs = net.preprocessor([image] * case.batch, [image.shape[1:]] * case.batch)
    ours = imgs, bbox.repeat(case.batch, 1, 1), label.repeat(case.batch, 1), image.shape[1] / case.image[0]
    return ours, ([image / 255] * case.batch, [{"boxes": bbox[:, [1, 0, 3, 2]], "labels": label + 1}] * case.batch)


def report(case, device, rounds, precision, compiled, untuned):
    net = build(case, device, precision)
    trainer, (ours, theirs) = FasterRCNNTrainer(net, lr=1e-6), training_inputs(case, net)
    memory, dtype = "", net.runtime.dtype(device)
    if device.type == "cuda":  # before the peers take their share
        torch.cuda.reset_peak_memory_stats(device)
        timings({"ours": partial(trainer.train_step, *ours)}, device, 1)
        memory = f" ({torch.cuda.max_memory_reserved(device) / 2**30:.1f} GiB)"

    peer = partial(Peer, case.backbone, case.classes, *case.sides, device)
    peers = {"tuned": peer(dtype)}
    peers |= {"compiled": peer(dtype, compiled=True)} if compiled else {}
    peers |= {"untuned": peer()} if untuned else {}
    images = [photograph(case.image)] * case.batch
    steps = {"ours": partial(trainer.train_step, *ours)} | {
        name: partial(p.train_step, *theirs) for name, p in peers.items()
    }
    predictions = {"ours": partial(net.predict, images)} | {
        name: partial(p.predict, images) for name, p in peers.items()
    }
    probes = {"ours": floor.convolution(device, dtype)}
    if case.int8 and device.type == "cpu":
        predictions["int8"] = partial(int8_model(case, device, dtype).predict, images)
        probes["int8"] = floor.convolution(device, torch.uint8)

    for work, contenders in ((f"train{memory}", steps), ("predict", predictions)):
        flop = floor.arithmetic(peers["tuned"].net, contenders["tuned"])
        times = timings(contenders | {f"{name} probe": probe for name, probe in probes.items()}, device, rounds)
        best = min(peers, key=lambda name: np.median(times[name]))
        for name, title in (("ours", work), ("int8", "predict, int8")):
            if name in times:
                least = flop / floor.PROBE_FLOP * times[f"{name} probe"].min()
                others = [milliseconds(times[peer]) for peer in peers]
                cells = milliseconds(times[name]), milliseconds(least), *others, ratio(times[best], times[name])
                print_row(case.name, title, *cells)


def int8_model(case, device, dtype):
    """The layers that int8 leaves run in the precision of the other rows."""
    net = build(case, device, "int8")
    net.runtime.dtype = lambda _: dtype
    return net


def main(device="auto", only="", rounds=7, precision="auto", compiled=False, untuned=False):
    device = model.engine.choose_device(device)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"torch {torch.__version__}, {hardware}")
    peers = ["Tuned peer", *["Compiled"] * compiled, *["Untuned"] * untuned]
    print_header("Case", "Work", "frcnn, ms", "Floor", *peers, "Times the best peer")
    wanted = [str(text) for text in (only if isinstance(only, tuple) else [only])]
    for case in CASES:
        if any(text in case.name for text in wanted):
            report(case, device, rounds, precision, compiled, untuned)
            gc.collect()
            torch.cuda.empty_cache()
    if any(text in "commands" for text in wanted):
        command_line.report(device)


if __name__ == "__main__":
    fire.Fire(main)
