"""What the speed benchmarks share: a photograph of any size, and timing in turns."""

import time

import numpy as np
import skimage.data
import torch
from PIL import Image


def photograph(size):
    """uint8 (3, H, W)."""
    return np.array(Image.fromarray(skimage.data.chelsea()).resize(size[::-1])).transpose(2, 0, 1)


def timings(contenders, device, rounds):
    """The seconds of each function in each round. They take turns, so that a slow spell of the machine hits all."""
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
    return {name: np.array(seconds[1:]) for name, seconds in times.items()}


def medians(contenders, device, rounds):
    return {name: np.median(seconds) for name, seconds in timings(contenders, device, rounds).items()}


def ratio(theirs, ours):
    """The median of the rounds' ratios, and their quartiles."""
    return "{:.2f} ({:.2f} to {:.2f})".format(*np.percentile(theirs / ours, [50, 25, 75]))


def milliseconds(seconds):
    ms = np.median(seconds) * 1e3
    return f"{ms:,.0f}" if ms >= 20 else f"{ms:.2f}"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))
