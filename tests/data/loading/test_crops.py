import numpy as np

import data


def test_crops_are_at_full_resolution_and_their_boxes_lie_on_the_objects(shapes):
    dataset = data.open_dataset(shapes, "trainval")
    batches = data.Batches(dataset, np.arange(8), dataset.sizes // 2, repeats=10, tile=96)
    examples = [batch.examples[0] for batch in batches.epoch(0)]
    crops = [example for example in examples if example.scale == 1]
    assert len(examples) == len(batches) == 80 and 60 < len(crops) < 80
    assert len({example.image.tobytes() for example in crops}) > 55
    for example in crops:
        assert example.image.shape == (3, 96, 96) and example.size == [96, 96]
        bright, boxed = example.image.min(0) > 125, np.zeros((96, 96), bool)
        for top, left, bottom, right in example.bbox.round().astype(int):
            boxed[top:bottom, left:right] = True
        assert not boxed.any() or bright[boxed].mean() > 2 * bright[~boxed].mean()
    resumed = next(batches.epoch(0, 50)).examples[0]
    assert np.array_equal(resumed.image, examples[50].image)
