import pickle
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

from data import Collate, open_dataset
from trainer import FasterRCNNTrainer


@pytest.mark.parametrize(("batch_size", "workers"), [(1, 0), (3, 1)])
def test_a_data_loader_feeds_train_step(narrow, shapes, batch_size, workers):
    net = tiny.network()
    trainer, collate = FasterRCNNTrainer(net), pickle.loads(pickle.dumps(Collate(net.preprocessor)))
    loader = DataLoader(open_dataset(shapes, "test"), batch_size, shuffle=True, num_workers=workers, collate_fn=collate)
    losses = [trainer.train_step(*batch).total_loss for batch in loader]
    assert len(losses) == len(loader) and all(0 < loss < torch.inf for loss in losses)


def test_boxes_are_resized_without_difficult_ones_and_crowds_are_ignored(narrow, shapes):
    wide = replace(
        open_dataset(shapes, "test")[0],
        image=np.zeros((3, 48, 64), np.uint8),
        bbox=np.array([[0, 0, 8, 8], [1, 2, 3, 4], [10, 10, 20, 30]], np.float32),
        label=np.array([0, 1, 2]),
        difficult=np.array([True, False, False]),
        crowd=np.array([False, False, True]),
    )
    tall = replace(wide, image=np.zeros((3, 240, 192), np.uint8), difficult=np.ones(3, bool), crowd=np.zeros(3, bool))
    batch = Collate(tiny.network().preprocessor)([wide, tall])
    assert batch.imgs.shape == (2, 3, 120, 128) and batch.sizes.tolist() == [[96, 128], [120, 96]]
    assert batch.labels.tolist() == [[1], [-1]] and batch.scale.tolist() == [2, 0.5]
    assert_close(batch.bboxes, torch.tensor([[[2.0, 4, 6, 8]], [[0, 0, 0, 0]]]))
    assert_close(batch.ignore, torch.tensor([[[20.0, 20, 40, 60]], [[0, 0, 0, 0]]]))
