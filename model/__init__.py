"""Tensors in, boxes out. The files at this level are the paper; docs/architecture.md gives an order to read them in.

"Section 3.1" means Ren, He, Girshick and Sun, "Faster R-CNN" (arXiv:1506.01497), and "Fast R-CNN" is Girshick's
(arXiv:1504.08083).

Letters in shapes: N images, C channels, H and W height and width, K anchors at a cell, A anchors or candidates,
G ground truths, R regions, S sampled candidates, D detections, L classes without the background.
"""

from . import engine, io, ops
from .anchors import generate_anchor_base
from .assigner import AssignResult, MaxIoUAssigner
from .boxes import bbox2loc, bbox_iou, loc2bbox, random_boxes
from .extensions import anchor_fit
from .extensions.pyramid_models import FasterRCNNResNet18FPN, FasterRCNNResNet50FPN, FasterRCNNTimmFPN
from .extensions.samplers import (
    CombinedSampler,
    InstanceBalancedPosSampler,
    IoUBalancedNegSampler,
    OHEMSampler,
    PseudoSampler,
)
from .faster_rcnn import SCORE_THRESHOLDS, FasterRCNN
from .io import BACKBONES, CheckpointError, export_onnx
from .losses import Answers, LossTuple, four_losses
from .preprocess import Preprocessor
from .proposals import ProposalCreator
from .rpn import RegionProposalNetwork
from .sampler import BaseSampler, RandomSampler, SamplerSpec, SamplingResult, build_sampler
from .targets import AnchorTargetCreator, ProposalTargetCreator
from .vgg16 import FasterRCNNVGG16, VGG16RoIHead, decom_vgg16

__all__ = [
    "BACKBONES",
    "SCORE_THRESHOLDS",
    "AnchorTargetCreator",
    "Answers",
    "AssignResult",
    "BaseSampler",
    "CheckpointError",
    "CombinedSampler",
    "FasterRCNN",
    "FasterRCNNResNet18FPN",
    "FasterRCNNResNet50FPN",
    "FasterRCNNTimmFPN",
    "FasterRCNNVGG16",
    "InstanceBalancedPosSampler",
    "IoUBalancedNegSampler",
    "LossTuple",
    "MaxIoUAssigner",
    "OHEMSampler",
    "Preprocessor",
    "ProposalCreator",
    "ProposalTargetCreator",
    "PseudoSampler",
    "RandomSampler",
    "RegionProposalNetwork",
    "SamplerSpec",
    "SamplingResult",
    "VGG16RoIHead",
    "anchor_fit",
    "bbox2loc",
    "bbox_iou",
    "build_sampler",
    "decom_vgg16",
    "engine",
    "export_onnx",
    "four_losses",
    "generate_anchor_base",
    "io",
    "loc2bbox",
    "ops",
    "random_boxes",
]
