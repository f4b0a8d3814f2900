"""torchvision's detectors with seeded weights, as the measure of ours."""

import torch
from torchvision.models import detection


def seeded_peer(v2, classes=5, min_size=128, max_size=200):
    torch.manual_seed(0)
    build = detection.fasterrcnn_resnet50_fpn_v2 if v2 else detection.fasterrcnn_resnet50_fpn
    peer = build(weights=None, weights_backbone=None, num_classes=classes, min_size=min_size, max_size=max_size)
    with torch.no_grad():
        for name, module in peer.named_modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(*((0.1, 0.4) if name.endswith("bn3") else (0.7, 1.3)))
                module.running_var.uniform_(0.7, 1.3)
                module.running_mean.normal_(0, 0.1)
                module.bias.normal_(0, 0.1)
            elif isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
                module.weight.normal_(0, (0.3 if "bbox_pred" in name else 1.3) / module.weight[0].numel() ** 0.5)
    return peer.eval()


@torch.no_grad()
def peer_detections(peer, image):
    """(bbox, label, score), in our conventions."""
    (found,) = peer([torch.from_numpy(image) / 255])
    return found["boxes"][:, [1, 0, 3, 2]], found["labels"] - 1, found["scores"]
