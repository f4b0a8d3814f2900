"""`eval`: score a detector on one split."""

import json
from pathlib import Path

from . import data, utils
from .shared.console import say
from .shared.datasets import data_paths
from .shared.models import device_of, load_model
from .shared.runs import find_checkpoint
from .shared.scoring import evaluate


def run(config: utils.Config) -> None:
    with utils.process_group(device_of(config)) as device:
        path, folder = find_checkpoint(config)
        paths = data_paths(folder.read_config() if folder and not config.data else config)
        net = load_model(config, path, device)
        if net.class_names is None:
            raise utils.UsageError(f"{path} does not name its classes; give them in order with --classes")
        splits = data.open_splits(paths, net.class_names)
        say(f"scoring {path}", *splits.notes)
        dataset = splits.test if config.split is None else data.open_dataset(paths, config.split, net.class_names)
        if not len(dataset):
            raise data.DataError(f"{', '.join(paths)}: the split {dataset.split!r} has no images to score")
        evaluation = evaluate(net, dataset, config)
        if utils.rank() > 0:
            return

    scores = evaluation.scores | {"checkpoint": path}
    print(json.dumps(scores) if config.json else utils.format_scores(scores))
    out = Path(config.out or (folder.path / "eval" if folder else "evaluation"))
    utils.write_json(out / "scores.json", scores)
    if dataset.image_ids is not None and dataset.category_ids is not None:
        image_ids = dataset.image_ids[: len(evaluation.results)]
        utils.write_coco_results(out / "coco_results.json", evaluation.results, image_ids, dataset.category_ids)
    title = folder.path.name if folder else Path(path).name
    evaluation.write_report(out / "report.html", title, folder.read_history() if folder else [])
    say(f"report: {out / 'report.html'}")
