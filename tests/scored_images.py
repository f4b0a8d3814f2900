"""Made-up evaluation results, for the tests and the benchmark of scoring."""

import numpy as np

from utils.scoring.matching import ImageResult


def image_result(found=(), truth=(), *, difficult=(), crowd=(), path="image.jpg"):
    """Rows of `found` are (*box, label, score), rows of `truth` (*box, label); the flags list rows of `truth`."""
    found, truth = np.array(found, np.float32).reshape(-1, 6), np.array(truth, np.float32).reshape(-1, 5)
    return ImageResult(
        path=path,
        bbox=found[:, :4],
        label=found[:, 4].astype(np.int32),
        score=found[:, 5],
        gt_bbox=truth[:, :4],
        gt_label=truth[:, 4].astype(np.int32),
        gt_difficult=np.isin(np.arange(len(truth)), difficult),
        gt_crowd=np.isin(np.arange(len(truth)), crowd),
        gt_area=0.7 * (truth[:, 2:4] - truth[:, :2]).prod(1),  # a mask covers only part of its box
    )


def random_results(n_image, n_class, n_object=6, n_detection=20, seed=0):
    """Detections scattered around the objects of 500x500 images, some of the wrong class. Some objects are crowds."""
    rng = np.random.default_rng(seed)
    results = []
    for index in range(n_image):
        corner, size = rng.uniform(0, 300, (n_object, 2)), rng.uniform(10, 200, (n_object, 2))
        truth = np.column_stack([corner, corner + size, rng.integers(n_class, size=n_object)])
        source, score = rng.integers(n_object, size=n_detection), rng.random(n_detection)
        shift = rng.uniform(-0.45, 0.45, (n_detection, 4)) * np.tile(size[source], 2) * (1.1 - score[:, None])
        label = np.where(rng.random(n_detection) < 0.85, truth[source, 4], rng.integers(n_class, size=n_detection))
        found = np.column_stack([truth[source, :4] + shift, label, score])
        crowd = np.flatnonzero(rng.random(n_object) < 0.1)
        results.append(image_result(found, truth, crowd=crowd, path=f"{index:06}.jpg"))
    return results


def training_history(n_record):
    """Records of falling losses, 40 steps apart, and a score after each quarter of them."""
    rng = np.random.default_rng(0)
    records = []
    for index in range(1, n_record + 1):
        done = index / n_record
        when = {"step": 40 * index, "epoch": int(4 * done)}
        values = np.array([0.1, 0.2, 0.4, 0.6]) / (1 + 5 * done) * rng.uniform(0.8, 1.2, 4)
        losses = dict(
            zip(("rpn_loc_loss", "rpn_cls_loss", "roi_loc_loss", "roi_cls_loss"), values.tolist(), strict=True)
        )
        records.append({**when, **losses, "total_loss": sum(losses.values()), "lr": 1e-3 if done < 0.7 else 1e-4})
        if 4 * index % n_record == 0:
            records.append({**when, "split": "val", "map": 0.7 * done**0.3})
    return records
