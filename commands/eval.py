"""`eval`: score a detector on one split."""

import json
from pathlib import Path
from typing import Any

from . import data, model, utils
from .shared.console import say
from .shared.datasets import data_paths
from .shared.models import device_of, load_model
from .shared.outputs import default_folder, require_replaceable
from .shared.provenance import assume_trained_on, note_seen_part, unseen_part
from .shared.runs import announce, chosen_checkpoint
from .shared.scoring import evaluate

SCORES, COCO_RESULTS, REPORT = "scores.json", "coco_results.json", "report.html"


def run(config: utils.Config) -> dict[str, Any]:
    with utils.process_group(device_of(config)) as device:
        path, folder = chosen_checkpoint(config)
        trained_with = run_options(folder, needed=not config.data)
        paths = data_paths(trained_with if trained_with and not config.data else config)
        net = load_model(config, path, device)
        if net.class_names is None:
            raise utils.UsageError(f"{path} does not name its classes; give them in order with --classes")
        splits = data.open_splits(paths, net.class_names)
        announce("scoring", path, folder, net)
        say(*splits.notes)
        if folder and not config.data:
            assume_trained_on(splits, net)
        dataset = scored_images(splits, config.split, net)
        images = min(len(dataset), config.test_num or len(dataset))
        inputs = {"checkpoint": path, "data": list(paths), "split": dataset.split, "images": images}
        usual = folder.path / "eval" if folder else Path("evaluation")
        out = Path(config.out or default_folder(usual, lambda earlier: holds_scores_of(earlier, inputs)))
        require_replaceable(out / name for name in (SCORES, COCO_RESULTS, REPORT))
        evaluation = evaluate(net, dataset, config)
        scores = {**evaluation.scores, **inputs}
        if utils.rank() > 0:
            return scores

    print(json.dumps(scores) if config.json else utils.format_scores(scores))
    with utils.Replacement() as replacement:
        with replacement.of(out / SCORES) as partial:
            utils.write_json(partial, scores)
        if dataset.image_ids is not None and dataset.category_ids is not None:
            with replacement.of(out / COCO_RESULTS) as partial:
                utils.write_coco_results(partial, evaluation.results, dataset.image_ids[:images], dataset.category_ids)
        with replacement.of(out / REPORT) as partial:
            title = folder.path.name if folder else Path(path).name
            evaluation.write_report(partial, title, folder.read_history() if folder else [], trained_with)
    say(f"report: {out / REPORT}")
    return scores


def run_options(folder: utils.RunFolder | None, needed: bool) -> utils.Config | None:
    try:
        return folder.read_config() if folder else None
    except ValueError as error:
        if needed:
            raise
        say(f"the report leaves out the run's settings: {error}")
        return None


def scored_images(splits: data.Splits, asked: str | None, net: model.FasterRCNN) -> data.Dataset:
    """A split that is asked for is scored whole. Otherwise, only what the model has not seen."""
    split = splits.test if asked is None else splits.named(asked)
    if not len(split):
        raise data.DataError(f"{', '.join(splits.paths)}: the split {split.split!r} has no images to score")
    if asked is not None:
        note_seen_part(split, net)
        return split
    if not len(unseen := unseen_part(split, net)):
        raise data.DataError(f"the model was trained on all of {split.split!r}; --split={split.split} scores it anyway")
    return unseen


def holds_scores_of(folder: Path, inputs: dict[str, Any]) -> bool:
    earlier = json.loads((folder / SCORES).read_bytes())
    same_file = Path(earlier["checkpoint"]).resolve() == Path(inputs["checkpoint"]).resolve()
    return same_file and all(earlier[key] == inputs[key] for key in ("data", "split", "images"))
