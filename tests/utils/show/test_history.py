import pytest

from utils.show.history import MAP, MOST_POINTS, History, Line


def test_a_long_line_stays_short_by_averaging():
    line = Line()
    for step in range(1, 10 * MOST_POINTS + 4):
        line.add(step, step)
    assert MOST_POINTS / 2 < len(line.steps) <= MOST_POINTS
    assert line.steps[-1] == 10 * MOST_POINTS + 3
    starts = [1, *(step + 1 for step in line.steps[:-1])]
    assert line.values == pytest.approx([(start + end) / 2 for start, end in zip(starts, line.steps, strict=True)])


def test_each_split_has_a_line_and_undefined_scores_have_no_point():
    scores = [(1, "val", 0.5), (2, "val", None), (2, "test", 0.0)]
    lines = History({"step": step, "split": split, "map": value} for step, split, value in scores).charts[MAP]
    assert {split: (line.steps, line.values) for split, line in lines.items()} == {
        "val": ([1], [50]),
        "test": ([2], [0]),
    }
