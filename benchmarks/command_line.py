"""The commands on JPEG files, beside the bare step and the bare prediction on the same images."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image
from timing import medians, photograph, print_header, print_row

import model
from detector import Detector
from trainer import FasterRCNNTrainer

TRAIN_PY = Path(__file__).parent.parent / "train.py"
SIZE, BOX = (375, 500), (50, 60, 300, 400)


def write_voc(folder, count):
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(("ymin", "xmin", "ymax", "xmax"), BOX, strict=True))
    xml = f"<annotation><object><name>cat</name><bndbox>{box}</bndbox></object></annotation>"
    picture = Image.fromarray(photograph(SIZE).transpose(1, 2, 0))
    for number in range(2 * count):
        picture.save(folder / f"JPEGImages/{number}.jpg", quality=90, comment=str(number))  # so that none is a copy
        (folder / f"Annotations/{number}.xml").write_text(xml)
    for split, first in (("trainval", 0), ("test", count)):
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(map(str, range(first, first + count))))


def start(folder, *words):
    return subprocess.Popen(
        [sys.executable, TRAIN_PY, *words], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def seconds(folder, *words):
    began = time.perf_counter()
    assert start(folder, *words).wait() == 0, words
    return time.perf_counter() - began


def report(device):
    """A command's time for an image is the slope between a short and a long run, which leaves out its start."""
    few, many = (200, 2000) if device.type == "cuda" else (4, 36)
    on_device = f"--device={device}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_voc(folder / "voc", many)
        start_net = model.FasterRCNNVGG16(1, pretrained=False, class_names=["cat"])
        start_net.freeze_early_layers()
        FasterRCNNTrainer(start_net).save(folder / "start.pt")
        options = ["--data=voc", "--load-path=start.pt", "--lr=1e-6", "--test-num=1", "--epoch=1", on_device]

        began, log = time.perf_counter(), folder / "runs/first/metrics.jsonl"
        process = start(folder, "train", "--env=first", "--plot-every=1", *options)
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.02)
        first_step = time.perf_counter() - began
        process.kill()
        process.wait()

        seconds(folder, "train", "--env=timed", f"--plot-every={min(few, 40)}", *options)
        records = [json.loads(line) for line in (folder / "runs/timed/metrics.jsonl").read_text().splitlines()]
        first, *_, last = (record for record in records if "seconds" in record)
        times = {"train": (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])}

        def slope(command):
            return (seconds(folder, *command(many), on_device) - seconds(folder, *command(few), on_device)) / (
                many - few
            )

        def files(count):
            return [f"voc/JPEGImages/{number}.jpg" for number in range(count)]

        times["eval"] = slope(lambda count: ["eval", f"--test-num={count}"])
        times["predict"] = slope(lambda count: ["predict", *files(count)])
        times["predict --out=found.json"] = slope(lambda count: ["predict", *files(count), "--out=found.json"])

        net = model.FasterRCNN.load(folder / "runs/timed/last.pt", device)
        image, trainer = photograph(SIZE), FasterRCNNTrainer(net, lr=1e-6)
        batch = net.preprocessor([torch.from_numpy(image)], device=device), torch.tensor([[BOX]]) * 1.6, [[0]], 1.6
        paths = [folder / file for file in files(few)]
        functions = {
            "step": lambda: trainer.train_step(*batch),
            "prediction": lambda: net.predict([image] * 8),
            "Detector": lambda: Detector(net)(paths),
        }
        bare = medians(functions, device, 3)
        times["Detector(files)"] = bare["Detector"] / few
        help_seconds = seconds(folder, "train", "--help")

    print_header("On 375x500 JPEG files", "ms an image", "share of the bare rate")
    for command, each in times.items():
        print_row(
            f"`{command}`",
            f"{each * 1e3:.1f}",
            f"{(bare['step'] if command == 'train' else bare['prediction'] / 8) / each:.0%}",
        )
    print(f"\nThe first step ends {first_step:.1f} s after the command. `--help` takes {help_seconds:.2f} s.")
