import numpy as np
import pytest
import tiny

from model.engine.tiles import Tiling, area, common


def seen_by_a_perfect_detector(tiling, truth, whole=True):
    views = []
    for view, window in enumerate(tiling.windows):
        bbox = common(truth, window).astype(np.float32)
        bbox = bbox[(area(bbox) > 0) & (whole or view < tiling.n_tiles)] - np.tile(window[:2], 2).astype(np.float32)
        views.append((bbox, np.zeros(len(bbox), int), np.random.default_rng(view).random(len(bbox), np.float32)))
    return views


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("side", [20, 60, 150, 420])
def test_an_object_anywhere_gives_one_box(side, whole):
    tiling = Tiling((700, 900), 200)
    for corner in np.random.default_rng(0).uniform(0, np.array([700, 900]) - side, (60, 2)):
        truth = np.concatenate([corner, corner + side])[None]
        bbox, _, _ = tiling.merge(seen_by_a_perfect_detector(tiling, truth, whole), 0.5)
        np.testing.assert_allclose(bbox, truth, atol=0.01)


def test_neighbours_that_touch_stay_apart():
    tiling = Tiling((400, 560), 200)
    truth = np.array([[y, x, y + 80, x + 80] for y in range(0, 400, 80) for x in range(0, 560, 80)])
    bbox, _, score = tiling.merge(seen_by_a_perfect_detector(tiling, truth), 0.5)
    assert sorted(bbox.tolist()) == truth.tolist()
    assert (np.diff(score) <= 0).all()


@pytest.mark.parametrize("size", [(1, 1), (200, 200), (201, 90), (1000, 333)])
def test_tiles_cover_the_image_and_overlap_by_a_quarter(size):
    tiling = Tiling(size, 200)
    tiles = tiling.windows[: tiling.n_tiles]
    assert (tiles[:, :2].min(), *tiles[:, 2:].max(0)) == (0, *size)
    assert all(np.diff(np.unique(tiles[:, axis])).max(initial=0) <= 150 for axis in (0, 1))


def test_a_model_predicts_tiles_at_full_resolution(narrow):
    net, image = tiny.network(min_size=96, max_size=96), tiny.picture(size=(96, 96))
    expected = tiny.detections(net, image)
    net.preprocessor.set_sizes(48, 48)
    net.tile = 96
    assert tiny.matched_share(expected, tiny.detections(net, image)) == 1
    bbox, _, _ = tiny.detections(net, tiny.picture(size=(100, 300)))
    assert bbox[:, 1].max() > 200 and bbox.min() >= 0 and (bbox[:, 2:] <= (100, 300)).all()
