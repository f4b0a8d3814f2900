"""Whatever watches a run: the interface, a user's function, and TensorBoard."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ..options.config import UsageError
from .history import Record, points_of

Callback = Callable[[Record], object]


class Logger:
    """Override what you need. The pictures and the matrices are only made while some logger is `live`."""

    @property
    def live(self) -> bool:
        return False

    def log(self, record: Record) -> None:
        """Take a record of `metrics.jsonl`."""

    def show_images(self, truth: Image.Image, predicted: Image.Image) -> None:
        """Take a recent training image, drawn with its labels and with the model's detections."""

    def show_confusion(self, rpn: np.ndarray, head: np.ndarray) -> None:
        """Take counts (2, 2) and (L + 1, L + 1): rows are true, columns predicted, and background comes first."""

    def close(self) -> None:
        """The run has ended, well or not."""


class CallbackLogger(Logger):
    def __init__(self, callback: Callback):
        if not callable(callback):
            raise TypeError(f"a logger is a Logger, or a function that takes a record, not {callback!r:.80}")
        self.callback = callback

    def log(self, record: Record) -> None:
        self.callback(record)


class TensorBoard(Logger):
    """It starts by writing `history` again, in place of whatever a killed run wrote after its last checkpoint."""

    def __init__(self, folder: Path, history: Sequence[Record]):
        self.writer, self.step = self.writer_class()(str(folder), purge_step=0, flush_secs=5), 0
        for record in history:
            self.log(record)

    @staticmethod
    def writer_class() -> type:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise UsageError("--tensorboard needs the tensorboard extra: pip install tensorboard") from None
        return SummaryWriter

    @property
    def live(self) -> bool:
        return True

    def log(self, record: Record) -> None:
        self.step = record["step"]
        for title, name, value in points_of(record):
            self.writer.add_scalar(f"{title}/{name}", value, self.step)

    def show_images(self, truth: Image.Image, predicted: Image.Image) -> None:
        for title, picture in (("Ground truth", truth), ("Predictions", predicted)):
            self.writer.add_image(title, np.asarray(picture), self.step, dataformats="HWC")

    def close(self) -> None:
        self.writer.close()
