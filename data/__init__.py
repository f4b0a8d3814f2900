"""Files to samples to batches: annotated folders, their validation, images and augmentation."""

from .dataset import Annotation, Dataset, Sample
from .errors import DataError, ImageError, abridge
from .formats.folder import CONTACT_SHEET, DRAWN_SUFFIX, DRAWN_VIDEO_SUFFIX, list_images
from .images import as_image, read_image, read_shrunk
from .inspection import find_unreadable, inspect_splits
from .loading.augment import Augmentation
from .loading.batching import Batch, Batches, Example, decode_size, resized_boxes
from .loading.collate import Collate
from .loading.prefetch import prefetch, read_ahead
from .names import find_class
from .splits import Splits, open_dataset, open_splits
from .synthetic import make_shapes
from .video import Frame, is_video, read_frames, writing_video
from .writing import Labelled, add_image, write_labels

__all__ = [
    "CONTACT_SHEET",
    "DRAWN_SUFFIX",
    "DRAWN_VIDEO_SUFFIX",
    "Annotation",
    "Augmentation",
    "Batch",
    "Batches",
    "Collate",
    "DataError",
    "Dataset",
    "Example",
    "Frame",
    "ImageError",
    "Labelled",
    "Sample",
    "Splits",
    "abridge",
    "add_image",
    "as_image",
    "decode_size",
    "find_class",
    "find_unreadable",
    "inspect_splits",
    "is_video",
    "list_images",
    "make_shapes",
    "open_dataset",
    "open_splits",
    "prefetch",
    "read_ahead",
    "read_frames",
    "read_image",
    "read_shrunk",
    "resized_boxes",
    "write_labels",
    "writing_video",
]
