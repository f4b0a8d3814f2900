"""How a model runs, as opposed to what it computes: device, precision, CUDA graphs, the step, batched prediction."""

from .devices import choose_device
from .memory import StepTooLarge, advising
from .meters import Meters
from .network import Network
from .optimizer import Optimizer
from .pixels import Pixels, as_pixels
from .prediction import (
    Photo,
    Prediction,
    batching_order,
    predict_images,
    predict_photos,
    predict_prepared,
    window_length,
)
from .runtime import Runtime
from .step import Step
from .training_batch import Array, TrainingBatch, training_batch

__all__ = [
    "Array",
    "Meters",
    "Network",
    "Optimizer",
    "Photo",
    "Pixels",
    "Prediction",
    "Runtime",
    "Step",
    "StepTooLarge",
    "TrainingBatch",
    "advising",
    "as_pixels",
    "batching_order",
    "choose_device",
    "predict_images",
    "predict_photos",
    "predict_prepared",
    "training_batch",
    "window_length",
]
