"""Tensors in, boxes out. Start reading at anchors.py; docs/architecture.md gives the order.

Letters in shapes: N images, C channels, H and W height and width, A anchors or candidates, G ground truths,
R proposals, S sampled candidates, D detections, L classes without the background.

Shapes never depend on values. What is absent is padding: an empty box, label -1 or image index -1.
"""

from . import ops
from .anchor_fit import anchor_fit
from .anchors import generate_anchor_base
from .assigner import AssignResult, MaxIoUAssigner
from .batch import pad_rows, scales_per_image, sizes_per_image, to_device
from .boxes import bbox2loc, bbox_iou, loc2bbox, random_boxes
from .checkpoint import BACKBONES, Checkpoint, checkpoint_of, read_checkpoint
from .faster_rcnn import SCORE_THRESHOLDS, FasterRCNN
from .files import CheckpointError
from .graphs import fingerprint
from .losses import classification_loss, localisation_loss
from .meters import Meters
from .onnx_export import export_onnx
from .optimizer import Optimizer
from .pixels import as_pixels
from .prediction import Prediction, predict_images, window_length
from .preprocess import Preprocessor
from .proposals import ProposalCreator
from .resnet_fpn import FasterRCNNResNet50FPN
from .rpn import RegionProposalNetwork, flatten_rois
from .runtime import choose_device
from .sampler import BaseSampler, RandomSampler, SamplingResult
from .samplers import (
    CombinedSampler,
    InstanceBalancedPosSampler,
    IoUBalancedNegSampler,
    OHEMSampler,
    PseudoSampler,
    SamplerSpec,
    build_sampler,
)
from .targets import AnchorTargetCreator, ProposalTargetCreator
from .training_batch import TrainingBatch, training_batch
from .vgg16 import FasterRCNNVGG16, VGG16RoIHead, decom_vgg16

__all__ = [
    "BACKBONES",
    "SCORE_THRESHOLDS",
    "AnchorTargetCreator",
    "AssignResult",
    "BaseSampler",
    "Checkpoint",
    "CheckpointError",
    "CombinedSampler",
    "FasterRCNN",
    "FasterRCNNResNet50FPN",
    "FasterRCNNVGG16",
    "InstanceBalancedPosSampler",
    "IoUBalancedNegSampler",
    "MaxIoUAssigner",
    "Meters",
    "OHEMSampler",
    "Optimizer",
    "Prediction",
    "Preprocessor",
    "ProposalCreator",
    "ProposalTargetCreator",
    "PseudoSampler",
    "RandomSampler",
    "RegionProposalNetwork",
    "SamplerSpec",
    "SamplingResult",
    "TrainingBatch",
    "VGG16RoIHead",
    "anchor_fit",
    "as_pixels",
    "bbox2loc",
    "bbox_iou",
    "build_sampler",
    "checkpoint_of",
    "choose_device",
    "classification_loss",
    "decom_vgg16",
    "export_onnx",
    "fingerprint",
    "flatten_rois",
    "generate_anchor_base",
    "loc2bbox",
    "localisation_loss",
    "ops",
    "pad_rows",
    "predict_images",
    "random_boxes",
    "read_checkpoint",
    "scales_per_image",
    "sizes_per_image",
    "to_device",
    "training_batch",
    "window_length",
]
