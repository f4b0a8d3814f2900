import numpy as np
import pytest
from PIL import Image, ImageEnhance

from data import Augmentation, Batches, open_dataset, prefetch
from data.loading.augment import recolour


def batches(shapes, **options):
    dataset = open_dataset(shapes, "trainval")
    return Batches(dataset, np.arange(len(dataset)), dataset.sizes * 2, **options)


def test_an_epoch_has_each_image_once_in_an_order_of_its_own(shapes):
    first, again, second = (np.concatenate(batches(shapes, batch_size=3).plan(epoch)).tolist() for epoch in (0, 0, 1))
    assert sorted(first) == list(range(8)) and first == again != second


def test_processes_share_out_one_processs_batches(shapes):
    shares = [batches(shapes, rank=rank, world_size=2).plan(0) for rank in range(2)]
    assert np.concatenate(shares, 1).tolist() == np.array(batches(shapes, batch_size=2).plan(0)).tolist()
    uneven = [np.concatenate(batches(shapes, rank=rank, world_size=3).plan(0)) for rank in range(3)]
    assert [len(share) for share in uneven] == [3, 3, 3] and set(np.concatenate(uneven)) == set(range(8))


def test_like_shapes_go_together(shapes):
    sizes = np.array([[600, 800], [800, 600]] * 4)
    plan = Batches(open_dataset(shapes, "trainval"), np.arange(8), sizes, batch_size=4).plan(0)
    assert [len(set(step % 2)) for step in plan] == [1, 1]


def test_an_epoch_resumes_with_the_same_pixels(shapes):
    loader = batches(shapes, batch_size=2, augmentation=Augmentation(True, 0.3, 0.2), workers=2)
    for whole, resumed in zip(list(loader.epoch(1))[2:], loader.epoch(1, first_step=2), strict=True):
        np.testing.assert_array_equal(whole.bboxes, resumed.bboxes)
        np.testing.assert_array_equal(whole.examples[1].image, resumed.examples[1].image)


def test_difficult_objects_are_left_out_and_crowds_set_apart(shapes):
    loader = batches(shapes, augmentation=Augmentation(flip=False))
    index = next(i for i in range(8) if len(loader.dataset.annotation(i).label) == 2)
    table, found = loader.dataset.table, loader.dataset.annotation(index)
    first = table.starts[loader.dataset.rows[index]]
    table.difficult[first], table.crowd[first + 1] = True, True
    example = loader.example(index, 0)
    assert len(example.bbox) == 0 and example.scale == 2
    np.testing.assert_array_equal(example.crowds, found.bbox[1:] * 2)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_follow_the_pixels(seed):
    image = np.zeros((3, 100, 150), np.uint8)
    image[:, 10:60, 20:70] = 255
    size, box = np.array([200, 300]), np.array([[20.0, 40, 120, 140]])
    image, bbox, visible, new_size = Augmentation(True, 0.5, 0.1)(image, box, size, np.random.default_rng(seed))
    rows, columns = np.nonzero(image[0] > 128)
    expected = np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1])
    np.testing.assert_allclose(bbox[0], expected * np.tile(new_size / image.shape[1:], 2), atol=1e-6)
    assert (new_size <= size).all() and visible[0] == (len(rows) >= 0.25 * 2500)


def test_prefetch_keeps_order_and_runs_only_so_far_ahead():
    source = iter(range(1000))
    results = prefetch(lambda number: -number, source, workers=3, ahead=5)
    assert [next(results) for _ in range(3)] == [0, -1, -2]
    assert next(source) == 7


@pytest.mark.parametrize("factors", [(1, 1, 1), (1.2, 0.8, 1.3), (0.7, 1.3, 0.6)])
def test_recolouring_is_pillows_enhancers_in_a_row(factors):
    picture = expected = Image.fromarray(np.random.default_rng(0).integers(70, 170, (20, 30, 3), dtype=np.uint8))
    for quality, factor in zip(
        (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), factors, strict=True
    ):
        expected = quality(expected).enhance(factor)
    assert np.abs(np.array(recolour(picture, *factors), int) - expected).max() <= 3  # they truncate three times
