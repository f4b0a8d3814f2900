"""Compile what the real models launch, through Triton's own argument binder, with no GPU.

The interpreter accepts more than the compiler. `python compile_kernels.py 75 90` prints each kernel and architecture.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import model
from benchmarks import meta_device
from trainer import FasterRCNNTrainer

SHARED_MEMORY = 48 * 1024  # what any GPU gives a block
# The sizes that only set a loop's length or a stride are compiled for their first value alone.
BRANCHES = ("TRAINING", "BACKWARD", "WINDOW", "COPY")


class Driver:
    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return self.architecture  # Triton keeps a cache for each device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


def compiling(architecture, done, run=JITFunction.run):
    def launch(kernel, *arguments, grid, warmup, **options):
        types = [getattr(argument, "dtype", None) for argument in arguments]
        if (key := (kernel.__name__, *types, *map(options.get, BRANCHES))) not in done:
            done.add(key)
            compiled = run(kernel, *arguments, grid=grid, warmup=True, **options)
            assert compiled.asm["cubin"] and compiled.metadata.shared <= SHARED_MEMORY

    triton.runtime.driver.set_active(Driver(architecture))
    return launch


if __name__ == "__main__":
    for architecture in map(int, sys.argv[1:]):
        done = set()
        meta_device.use_kernels_on_meta(launch=compiling(architecture, done))
        for backbone in model.BACKBONES.keys() - {"timm"}:  # whose kernels are resnet18-fpn's
            net, batch = (
                meta_device.network(backbone, "bf16" if architecture >= 80 else "fp16"),
                meta_device.training_batch(),
            )
            FasterRCNNTrainer(net).train_step(*batch)
            with torch.no_grad():
                net.eval().detect(batch[0], batch[4], batch[4], 0.05)
        print(*(f"{name}:sm{architecture}" for name, *_ in done))
