"""Files to samples to batches: annotated folders, their validation, images and augmentation."""

from .dataset import Annotation, Dataset, Sample
from .errors import DataError, ImageError, abridge
from .formats.folder import CONTACT_SHEET, DRAWN_SUFFIX, list_images
from .images import as_image, read_image, read_shrunk
from .inspection import find_unreadable, inspect_splits
from .loading.augment import Augmentation
from .loading.batching import Batch, Batches, decode_size, resized_boxes
from .loading.collate import Collate
from .loading.prefetch import prefetch
from .names import find_class
from .splits import Splits, open_dataset, open_splits
from .synthetic import make_shapes

__all__ = [
    "CONTACT_SHEET",
    "DRAWN_SUFFIX",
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
    "decode_size",
    "find_class",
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
