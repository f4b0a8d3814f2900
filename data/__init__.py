"""Files to samples to batches: VOC, COCO and YOLO folders, their validation, images and augmentation."""

from .dataset import Annotation, Dataset, Sample
from .errors import DataError, ImageError, abridge
from .formats.folder import list_images
from .images import as_image, read_image, read_shrunk
from .inspection import find_unreadable, inspect_splits
from .loading.augment import Augmentation
from .loading.batching import Batch, Batches, decode_size, resized_boxes
from .loading.collate import Collate
from .loading.prefetch import prefetch
from .names import class_key
from .splits import Splits, open_dataset, open_splits
from .synthetic import make_shapes

__all__ = [
    "Annotation",
    "Augmentation",
    "Batch",
    "Batches",
    "Collate",
    "DataError",
    "Dataset",
    "ImageError",
    "Sample",
    "Splits",
    "abridge",
    "as_image",
    "class_key",
    "decode_size",
    "find_unreadable",
    "inspect_splits",
    "list_images",
    "make_shapes",
    "open_dataset",
    "open_splits",
    "prefetch",
    "read_image",
    "read_shrunk",
    "resized_boxes",
]
