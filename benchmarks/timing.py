"""What the speed benchmarks share: a photograph of any size, and timing in turns."""

import statistics
import time

import numpy as np
import skimage.data
import torch
from PIL import Image


def photograph(size):
    """uint8 (3, H, W)."""
    return np.array(Image.fromarray(skimage.data.chelsea()).resize(size[::-1])).transpose(2, 0, 1)


def medians(contenders, device, rounds):
    """The median seconds of each function. They take turns, so that a slow spell of the machine hits them all."""
    on_gpu = device.type == "cuda"
    calls = 10 if on_gpu else 1  # a GPU's queue has to fill before its rate shows
    times = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, function in contenders.items():
            torch.backends.cudnn.benchmark = False  # the tuned peer turns it on for itself
            start = time.perf_counter()
            for _ in range(calls):
                function()
            if on_gpu:
                torch.cuda.synchronize(device)
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))
