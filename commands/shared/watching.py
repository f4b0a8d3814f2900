"""What a run shows while it trains: records, pictures and matrices for its loggers, and the time that it will take."""

import copy
import time
from collections.abc import Sequence
from typing import Any

from .. import data, detector, model, utils
from .console import say

SECONDS_BETWEEN_PICTURES = 10
PICTURE_SIDE = 800
TIMED_STEPS = range(10, 40)  # of this process; the first are slow


class Watchers:
    def __init__(self, loggers: Sequence[utils.Logger] = ()):
        self.loggers = loggers
        self.next_picture = time.monotonic()
        self.step_times: list[float] = []

    @property
    def live(self) -> list[utils.Logger]:
        return [logger for logger in self.loggers if logger.live]

    def log(self, record: dict[str, Any]) -> None:
        for logger in self.loggers:
            logger.log(copy.deepcopy(record))  # the run keeps its own

    def show_confusion(self, meters: model.engine.Meters) -> None:
        for logger in self.live:
            logger.show_confusion(*meters.confusion())

    def show_pictures(self, net: model.FasterRCNN, example: data.Example) -> None:
        if not self.live or time.monotonic() < self.next_picture:
            return
        self.next_picture = time.monotonic() + SECONDS_BETWEEN_PICTURES
        image = (
            example.image
            if max(example.image.shape) <= PICTURE_SIDE or net.tile
            else utils.fitted(example.image, PICTURE_SIDE)
        )
        bbox = data.resized_boxes(example.bbox, example.size, image.shape[1:])
        truth = utils.vis_bbox(image, bbox, example.label, label_names=net.class_names)
        predicted = detector.Detector(net)(image).draw()
        for logger in self.live:
            logger.show_images(truth, predicted)

    def estimate_time(self, steps_left: int) -> None:
        if len(times := self.step_times) <= TIMED_STEPS.stop:
            times.append(time.monotonic())
            if len(times) > TIMED_STEPS.stop:
                seconds = (times[-1] - times[TIMED_STEPS.start]) / len(TIMED_STEPS) * steps_left
                say(f"expected time: {utils.duration(seconds)} for {steps_left:,} more updates, plus the scoring")

    def close(self) -> None:
        for logger in self.loggers:
            logger.close()
