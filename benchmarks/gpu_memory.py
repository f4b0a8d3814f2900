"""The GPU memory that VGG16 needs over VOC2007's image sizes, simulated with no GPU.

python benchmarks/gpu_memory.py [--json]

The product's own code batches the images, and decides what to record and when to drop it. Each shape's allocations
are traced once, in bf16. The peak counts the weights, their copies, the optimiser, the graphs' pools and buffers, the
batch, and an eager call beside them all. It leaves out CUDA's context and the libraries' workspaces.
"""

import sys
import weakref
from functools import cache, partial
from json import dumps
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import fire
import numpy as np
import torch

import data
import utils
from benchmarks import meta_device
from benchmarks.allocator import Allocations, Pool
from model.engine import batching_order, graphs, prediction, recorder, window_length
from model.engine.training_batch import bucket
from trainer import FasterRCNNTrainer

VOC = dict(np.load(Path(__file__).with_name("voc07_sizes.npz")))  # height, width and objects of each image
GIB = 1 << 30


class Tracer:
    def __init__(self):
        with Allocations() as allocations:
            self.net = meta_device.network("vgg16", "bf16")
            self.net.runtime.graphs.enabled = False
            self.call("prediction", (1, 64, 64))
            self.resident = {"prediction": Pool().play(allocations.survivors()).reserved}
            self.trainer = FasterRCNNTrainer(self.net, clip_norm=10)
            self.call("training", (1, 64, 64, 16))
            self.resident["training"] = Pool().play(allocations.survivors()).reserved
        self.inputs, self.trace = cache(self.inputs), cache(self.trace)

    def inputs(self, work, shape):
        if work == "training":
            return meta_device.training_batch(*shape, crowds=0)
        return [meta_device.training_batch(*shape)[0], torch.empty(shape[0], 2, 2, dtype=torch.int64, device="meta")]

    def call(self, work, shape):
        if work == "training":
            return [torch.stack(self.trainer.train_step(*self.inputs(work, shape)))]
        with torch.no_grad():
            return prediction.detect_batch(self.net.eval(), *self.inputs(work, shape), 0.05)

    def trace(self, work, shape):
        """The call's allocations, what they would reserve alone, and its outputs."""
        self.inputs(work, shape)
        with Allocations() as allocations:
            outputs = self.call(work, shape)
        events = list(allocations.events)
        return events, Pool().play(events).reserved, outputs


class Gpu:
    """Stands where CUDA would, under the product's `Graphs`."""

    def __init__(self, tracer, resident):
        self.tracer, self.resident, self.graphs = tracer, resident, graphs.ModelGraphs()
        self.pools, self.recording, self.peak, self.recordings = weakref.WeakSet(), None, 0, 0
        recorder.RECORDERS["meta"] = lambda device: Recorder(self)

    def run(self, work, shape):
        getattr(self.graphs, work).run(partial(self.call, work, shape), self.tracer.inputs(work, shape), [])
        return []

    def call(self, work, shape, *inputs):
        events, eager, outputs = self.tracer.trace(work, shape)
        if self.recording is not None:
            self.recording.play(events)
            eager = 0  # its cache is emptied first
        buffers = [self.graphs.training.buffer, self.graphs.prediction.buffer]
        held = sum(x.nbytes for x in [*inputs, *outputs, *buffers] if x is not None)
        self.peak = max(self.peak, self.resident + sum(pool.reserved for pool in self.pools) + held + eager)
        return outputs

    def score(self):
        net, window = self.tracer.net, window_length(self.tracer.net)
        sizes = resized(net, "test").tolist()
        canvases = [net.canvas_size(sizes[index]) for index in batching_order(net, sizes)]
        for first in range(0, len(canvases), window):
            batches = canvases[first : first + window]
            list(prediction.in_batches(net, batches, lambda group, size: self.run("prediction", (len(group), *size))))

    def train(self, batch_size, epochs):
        net, sizes = self.tracer.net, resized(self.tracer.net, "trainval")
        batches = data.Batches(None, np.arange(len(sizes)), sizes, batch_size)
        for epoch in range(epochs):
            for step in batches.plan(epoch):
                boxes = bucket(int(VOC["trainval"][step, 2].max()), net.device)
                self.run("training", (len(step), *net.canvas_size(sizes[step].max(0).tolist()), boxes))


class Recorder:
    def __init__(self, gpu):
        self.gpu, self.pool = gpu, Pool()
        gpu.pools.add(self.pool)

    def record(self, function):
        self.gpu.recording, self.gpu.recordings = self.pool, self.gpu.recordings + 1
        function()
        self.gpu.recording = None
        return lambda pool=self.pool: None  # a graph keeps its pool


def resized(net, split):
    return net.preprocessor.resized_sizes(torch.tensor(VOC[split][:, :2])).numpy()


def simulate():
    """The peak of each job in GiB, and how many graphs it recorded."""
    meta_device.use_kernels_on_meta()
    graphs.agree = lambda *results: True  # meta tensors have no values to compare
    tracer, peaks, recordings = Tracer(), {}, {}
    for job in ("paper", "eval", "fast"):
        gpu = Gpu(tracer, tracer.resident["prediction" if job == "eval" else "training"])
        if job != "eval":
            recipe = utils.Config.of(recipe=job)
            # One image a step has met every shape twice after two epochs. Batches keep making new ones.
            gpu.train(recipe.batch_size, 2 if recipe.batch_size == 1 else recipe.epoch)
        gpu.score()
        assert not gpu.graphs.training.given_up and not gpu.graphs.prediction.given_up
        peaks[job], recordings[job] = round(gpu.peak / GIB, 2), gpu.recordings
    return peaks, recordings


def main(json=False):
    peaks, recordings = simulate()
    lines = [f"{job}: {peaks[job]} GiB, {recordings[job]} graphs recorded" for job in peaks]
    print(dumps(peaks) if json else "\n".join(lines))


if __name__ == "__main__":
    fire.Fire(main)
