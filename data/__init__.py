"""Files to samples: VOC, COCO and YOLO folders, their validation, and images."""

from .dataset import Annotation, Dataset, Sample
from .errors import DataError, ImageError
from .folder import list_images
from .images import as_image, read_image, read_shrunk
from .inspection import find_unreadable, inspect_splits
from .names import class_key
from .splits import Splits, open_dataset, open_splits

__all__ = [
    "Annotation",
    "DataError",
    "Dataset",
    "ImageError",
    "Sample",
    "Splits",
    "as_image",
    "class_key",
    "find_unreadable",
    "inspect_splits",
    "list_images",
    "open_dataset",
    "open_splits",
    "read_image",
    "read_shrunk",
]
