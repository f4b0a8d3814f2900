"""A narrow VGG16 and inputs for it. Run as a script, this is `train.py` with that network."""

import os
import platform
import sys
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).parent.parent
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" or not torch.cuda.is_available() else "cuda"
HAS_INT8 = platform.machine() in ("x86_64", "AMD64")
STAMPS = [0, 40, 80, 200, 240, 500]  # of a clip's frames: milliseconds, at a rate that varies
OPTIONS = ["--pretrained=false", "--min-size=96", "--anchor-scales=2,3,4", "--device=cpu"]


def parsed(words):
    """The options that a command line gives its command."""
    import utils

    configs = []
    utils.dispatch(
        words, {words[0]: lambda *inputs, **texts: configs.append(utils.configured(words[0], texts, inputs))}
    )
    return configs[0]


def narrow_vgg16(set_attribute=setattr):
    from model import vgg16

    set_attribute(vgg16, "BLOCKS", ((8, 8), (16, 16), (16, 16, 16), (16, 16, 16), (16, 16, 16)))
    set_attribute(vgg16, "FC_WIDTH", 32)


def network(seed=0, precision="fp32", **settings):
    """Needs the `narrow` fixture. Its outputs are spread widely enough to give detections."""
    from model import FasterRCNNVGG16

    torch.manual_seed(seed)
    settings = {"n_fg_class": 3, "anchor_scales": (2, 3, 4), "min_size": 96, "max_size": 160} | settings
    net = FasterRCNNVGG16(pretrained=False, precision=precision, **settings)
    net.freeze_early_layers()
    with torch.no_grad():
        for name, parameter in net.named_parameters():
            if name.endswith("bias"):
                parameter.uniform_(-0.1, 0.1)  # padding then leaks, unless it is masked
            elif name.startswith(("rpn", "head")):
                parameter.normal_(0, (0.3 if "loc" in name else 1.5) / parameter[0].numel() ** 0.5)
    return net


def save_imagenet_weights(path, names=("classifier.0", "classifier.3")):
    """A narrow stand-in for torchvision's file. Returns the two halves that it holds."""
    from model import decom_vgg16

    extractor, classifier = decom_vgg16(pretrained=False)
    state = {f"features.{key}": value for key, value in extractor.state_dict().items()}
    for name, layer in zip(names, classifier[::2], strict=True):
        weight = layer.weight.detach()
        state |= {f"{name}.weight": weight[..., None, None] if "logits" in name else weight, f"{name}.bias": layer.bias}
    torch.save(state, path)
    return extractor, classifier


def trainer_without_sampling(net, **options):
    from model import AnchorTargetCreator, ProposalTargetCreator
    from trainer import FasterRCNNTrainer

    trainer = FasterRCNNTrainer(net, **options)
    trainer.anchor_target_creator = AnchorTargetCreator(n_sample=10**6)
    trainer.proposal_target_creator = ProposalTargetCreator(n_sample=10**6)
    return trainer


def example(seed=0, size=(96, 128), boxes=3):
    """A prepared batch of one image, with its boxes and labels."""
    rng = torch.Generator().manual_seed(seed)
    corner = torch.rand(1, boxes, 2, generator=rng) * torch.tensor(size) * 0.5
    bboxes = torch.cat(
        [corner, corner + (0.25 + 0.25 * torch.rand(1, boxes, 2, generator=rng)) * torch.tensor(size)], 2
    )
    return torch.randn(1, 3, *size, generator=rng), bboxes, torch.randint(3, (1, boxes), generator=rng)


def picture(seed=0, size=(90, 120)):
    return torch.randint(256, (3, *size), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8).numpy()


def write_clip(path, stamps=STAMPS, size=(64, 96), rotation=0, **options):
    """Noise, with a white square at the top left."""
    import av

    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", 25, height=size[0], width=size[1], pix_fmt="yuv444p")
        stream.codec_context.time_base = stream.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for stamp in stamps:
            pixels = picture(stamp, size).transpose(1, 2, 0) // 2
            pixels[:20, :20] = 255
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def detections(net, image=None):
    """(bbox, label, score) for one image."""
    return [part[0] for part in net.predict([picture() if image is None else image])]


def matched_share(expected, found, iou=0.99, score=1e-3):
    """The share of detections, each (bbox, label, score), that have a twin in the other set."""
    from model import bbox_iou

    (box_a, label_a, score_a), (box_b, label_b, score_b) = (map(torch.as_tensor, one) for one in (expected, found))
    same_box = (bbox_iou(box_a, box_b) >= iou) | ((box_a[:, None] - box_b).abs().amax(2) < 0.01)
    twins = same_box & (label_a[:, None] == label_b) & ((score_a[:, None] - score_b).abs() <= score)
    return twins.any(1).sum().item() / max(twins.shape)


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))
    import train

    if delay := os.environ.get("SLOW_DISK"):  # gives a test time to kill the run during a save
        os.fsync = lambda _: time.sleep(float(delay))
    narrow_vgg16()
    sys.exit(train.main())
