"""The peer: torchvision's Faster R-CNN, assembled as the same network, as it comes and as an expert would tune it."""

import torch
import torchvision
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead

from model.extensions.pyramid_models import LIGHT, LIGHT_SCALES

PROPOSAL_COUNTS = [f"rpn_{when}_nms_top_n_{mode}" for mode in ("train", "test") for when in ("pre", "post")]


class RoIPool(nn.Module):
    def forward(self, features, boxes, image_sizes):
        return torchvision.ops.roi_pool(features["0"].float(), [box.float() for box in boxes], 7, 1 / 16)


def vgg16(classes, min_size, max_size):
    with torch.device("meta"):
        extractor = torchvision.models.vgg16().features[:30]
    for layer in extractor.to_empty(device="cpu"):
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out")
            nn.init.zeros_(layer.bias)
    extractor[:10].requires_grad_(False)
    extractor.out_channels = 512
    peer = detection.FasterRCNN(
        extractor,
        min_size=min_size,
        max_size=max_size,
        size_divisible=1,
        rpn_anchor_generator=AnchorGenerator(((128, 256, 512),), ((0.5, 1.0, 2.0),)),
        rpn_pre_nms_top_n_train=12000,
        rpn_post_nms_top_n_train=2000,
        rpn_pre_nms_top_n_test=6000,
        rpn_post_nms_top_n_test=300,
        box_head=TwoMLPHead(512 * 7 * 7, 4096),
        box_predictor=FastRCNNPredictor(4096, classes + 1),
        box_batch_size_per_image=128,
        box_nms_thresh=0.3,
    )
    peer.roi_heads.box_roi_pool = RoIPool()
    return peer


def resnet50_fpn(classes, min_size, max_size):
    frozen = torchvision.ops.FrozenBatchNorm2d
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet50", weights=None, norm_layer=frozen)
    for name, scale in backbone.named_buffers():
        if name.endswith("bn3.weight"):
            scale.fill_(0.2)  # keeps random weights finite, as in ours
    return detection.FasterRCNN(backbone, classes + 1, min_size, max_size)


def resnet18_fpn(classes, min_size, max_size):
    body = torchvision.models.resnet18(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    for name, scale in body.named_buffers():
        if name.endswith("bn2.weight"):
            scale.fill_(0.2)
    for layer in (body.conv1, body.layer1):
        layer.requires_grad_(False)
    maps = {"layer2": "0", "layer3": "1", "layer4": "2"}
    return detection.FasterRCNN(
        detection.backbone_utils.BackboneWithFPN(body, maps, [128, 256, 512], LIGHT.channels),
        min_size=min_size,
        max_size=max_size,
        rpn_anchor_generator=AnchorGenerator(
            [[scale * stride for scale in LIGHT_SCALES] for stride in LIGHT.strides], [(0.5, 1.0, 2.0)] * 4
        ),
        **dict(zip(PROPOSAL_COUNTS, LIGHT.proposal_counts, strict=True)),
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(list(maps.values()), 7, LIGHT.bin_samples),
        box_head=TwoMLPHead(LIGHT.channels * 7 * 7, LIGHT.fc_width),
        box_predictor=FastRCNNPredictor(LIGHT.fc_width, classes + 1),
        box_batch_size_per_image=LIGHT.head_samples,
    )


BUILDERS = {"vgg16": vgg16, "resnet50-fpn": resnet50_fpn, "resnet18-fpn": resnet18_fpn}


class Peer:
    def __init__(self, backbone, classes, min_size, max_size, device, dtype=None, compiled=False):
        """A `dtype` asks for the tuned peer: channels-last, autocast, fused SGD and cuDNN's search."""
        self.device, self.dtype, self.tuned = device, dtype, dtype is not None
        self.net = BUILDERS[backbone](classes, min_size, max_size).to(device)
        if self.tuned:
            self.net.to(memory_format=torch.channels_last)
            self.net.backbone.register_forward_pre_hook(lambda _, x: x[0].contiguous(memory_format=torch.channels_last))
        if compiled:
            self.net.backbone.compile(dynamic=False)
        trainable = [parameter for parameter in self.net.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.SGD(trainable, 1e-6, momentum=0.9, weight_decay=5e-4, fused=self.tuned or None)

    def autocast(self):
        torch.backends.cudnn.benchmark = self.tuned
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype not in (None, torch.float32))

    def train_step(self, images, targets):
        self.net.train()
        with self.autocast():
            loss = sum(self.net(images, targets).values())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    @torch.inference_mode()
    def predict(self, images):
        self.net.eval()
        with self.autocast():
            found = self.net([torch.from_numpy(image).to(self.device) / 255 for image in images])
        return [{key: value.cpu() for key, value in one.items()} for one in found]
