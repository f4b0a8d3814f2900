"""A deterministic 20-class detector in simple-faster-rcnn-pytorch's layout, for the golden cases.

The values come from NumPy's frozen legacy generator, so they are the same on every machine.
The detector has learned nothing; its outputs are merely spread widely enough to compare.
"""

import numpy as np
import torch

VGG_CONVS = {
    0: 64,
    2: 64,
    5: 128,
    7: 128,
    10: 256,
    12: 256,
    14: 256,
    17: 512,
    19: 512,
    21: 512,
    24: 512,
    26: 512,
    28: 512,
}


def state_dict(seed: int = 0) -> dict[str, torch.Tensor]:
    rng = np.random.RandomState(seed)
    tensors: dict[str, torch.Tensor] = {}

    def layer(name: str, shape: tuple[int, ...], gain: float) -> None:
        bound = gain * np.sqrt(6 / np.prod(shape[1:]))
        tensors[f"{name}.weight"] = torch.from_numpy(rng.uniform(-bound, bound, shape)).float()
        tensors[f"{name}.bias"] = torch.from_numpy(rng.uniform(-0.05, 0.05, shape[0])).float()

    channels = 3
    for index, width in VGG_CONVS.items():
        layer(f"extractor.{index}", (width, channels, 3, 3), 1.0)
        channels = width
    layer("rpn.conv1", (512, 512, 3, 3), 1.0)
    layer("rpn.score", (18, 512, 1, 1), 0.5)
    layer("rpn.loc", (36, 512, 1, 1), 0.1)
    layer("head.classifier.0", (4096, 25088), 1.0)
    layer("head.classifier.2", (4096, 4096), 1.0)
    layer("head.cls_loc", (84, 4096), 0.2)
    layer("head.score", (21, 4096), 0.4)
    return tensors
