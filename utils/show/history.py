"""The curves that the records of `metrics.jsonl` make, as both the dashboard and the report show them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Record = Mapping[str, Any]

MOST_POINTS = 500
TOTAL_LOSS, LOSSES, LEARNING_RATE, MAP = "Total loss", "The four losses", "Learning rate", "mAP % (11-point)"
VAL_LOSSES = "The four losses in validation"
FOUR_LOSSES = ("rpn_loc_loss", "rpn_cls_loss", "roi_loc_loss", "roi_cls_loss")
CHART_OF_KEY = {
    "total_loss": TOTAL_LOSS,
    "val_total_loss": TOTAL_LOSS,
    **dict.fromkeys(FOUR_LOSSES, LOSSES),
    **{f"val_{name}": VAL_LOSSES for name in FOUR_LOSSES},
    "lr": LEARNING_RATE,
}


@dataclass
class Line:
    """Values by step, in bounded memory: as the line grows, each point becomes the mean of more of them."""

    steps: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    per_point: int = 1
    count: int = 0

    def add(self, step: int, value: float) -> None:
        if self.count == MOST_POINTS * self.per_point:
            self.steps = self.steps[1::2]
            self.values = [sum(pair) / 2 for pair in zip(self.values[::2], self.values[1::2], strict=True)]
            self.per_point *= 2
        if in_last_point := self.count % self.per_point:
            self.steps[-1] = step
            self.values[-1] += (value - self.values[-1]) / (in_last_point + 1)
        else:
            self.steps.append(step)
            self.values.append(value)
        self.count += 1


class History:
    """`charts` maps each chart's title to its lines by name."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.charts: dict[str, dict[str, Line]] = {title: {} for title in (TOTAL_LOSS, LOSSES, LEARNING_RATE, MAP)}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> set[str]:
        """Take in a record of losses or of a score, and return the titles of the charts that changed."""
        points = points_of(record)
        for title, name, value in points:
            self.charts.setdefault(title, {}).setdefault(name, Line()).add(record["step"], float(value))
        return {title for title, _, _ in points}


def points_of(record: Record) -> list[tuple[str, str, float]]:
    """The chart, the line and the value of each figure in a record."""
    points = [
        (title, key.removeprefix("val_") if title == VAL_LOSSES else key, record[key])
        for key, title in CHART_OF_KEY.items()
        if record.get(key) is not None
    ]
    if record.get("map") is not None:
        points.append((MAP, record["split"], 100 * record["map"]))
    return points
