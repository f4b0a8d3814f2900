"""Models to and from files: checkpoints, other projects' files, ImageNet weights, fine-tuning and export."""

from .checkpoint import Checkpoint, read_checkpoint
from .export import export_onnx
from .files import CheckpointError
from .fine_tuning import fine_tuned
from .pretrained import Pretrained, load_resnet, load_vgg16, weights_to_be_replaced
from .storable import BACKBONES, Storable, build
from .timm_features import timm_features

__all__ = [
    "BACKBONES",
    "Checkpoint",
    "CheckpointError",
    "Pretrained",
    "Storable",
    "build",
    "export_onnx",
    "fine_tuned",
    "load_resnet",
    "load_vgg16",
    "read_checkpoint",
    "timm_features",
    "weights_to_be_replaced",
]
