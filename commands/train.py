"""`train`: check everything that can be checked, then start or resume a run."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch

from . import data, detector, model, trainer, utils
from .shared.anchors import anchor_notes, fit_anchors
from .shared.console import say
from .shared.datasets import data_paths, require_readable, resized_sizes, tiles_per_image
from .shared.models import SETTINGS, device_of, fine_tuned_model, keep_proposals, make_room_for, new_model, set_to_run
from .shared.provenance import TrainingImages, resumed_images, unseen_part
from .shared.recipe import chosen_for, what_will_serve
from .shared.training_loop import TrainingLoop

FREE_ON_RESUME = {
    "env",
    "runs_dir",
    "resume",
    "data",
    "device",
    "precision",
    "plain",
    "num_workers",
    "plot_every",
    "port",
    "tensorboard",
}


def run(config: utils.Config, loggers: Sequence[utils.Logger | utils.Callback] = ()) -> detector.Detector:
    own_loggers = [each if isinstance(each, utils.Logger) else utils.CallbackLogger(each) for each in loggers]
    folder = utils.RunFolder.named(config)
    if config.resume:
        config = resumed_config(config, folder)
    else:
        folder.require_new()
    if config.precision == "int8":
        raise utils.UsageError("--precision=int8 is for eval and predict")
    if config.decoupled_decay and not config.use_adam:
        raise utils.UsageError("--decoupled-decay needs --use-adam")
    if config.tensorboard:
        utils.TensorBoard.writer_class()
    config = replace(config, data=data_paths(config))

    with utils.process_group(device_of(config)) as device, ExitStack() as stack:
        writes = utils.rank() == 0
        if config.resume and writes:  # before the checkpoint is read, or another writer could replace it meanwhile
            stack.enter_context(folder.locked())
        if config.resume:
            folder.require_resumable()
        loop = prepare(config, folder, device)
        utils.any_process(False)  # every process has looked at the folder before the first one writes to it
        if writes:
            if not config.resume:  # only now, so that bad input leaves no folder behind
                stack.enter_context(folder.locked())
                folder.require_new()
            folder.write_config(loop.config)
        loop.loggers = own_loggers
        loop.run()
    return detector.Detector(loop.net.eval(), workers=config.num_workers)


def resumed_config(typed: utils.Config, folder: utils.RunFolder) -> utils.Config:
    saved = folder.read_config()
    for name in sorted((typed.given & typed.options("train").keys()) - FREE_ON_RESUME):
        if getattr(typed, name) != getattr(saved, name):
            raise utils.UsageError(
                f"{utils.flag(name)} cannot change on --resume, and the run has {getattr(saved, name)}; "
                f"to go on with other options, start a new --env with --load-path={folder.last}"
            )
    given = typed.given & FREE_ON_RESUME
    return replace(saved, **{name: getattr(typed, name) for name in given}, given=given)


def prepare(config: utils.Config, folder: utils.RunFolder, device: torch.device) -> TrainingLoop:
    splits = data.open_splits(config.data, config.classes)
    torch.manual_seed(config.seed)
    checkpoint = resumed_checkpoint(folder) if config.resume and folder.last.exists() else None
    if checkpoint:
        images, net, notes = resumed_images(splits, checkpoint.extras["run"]), model.io.build(checkpoint), list[str]()
    else:
        images = TrainingImages.of(splits.train)
        config, net, notes = first_model(config, images.dataset.subset(images.indices), device)
    net.trained_on |= set(images.fingerprints)
    make_room_for(splits.train, net, config)
    learner = trainer.FasterRCNNTrainer(
        set_to_run(net, config, device),
        lr=config.lr,
        weight_decay=config.weight_decay,
        use_adam=config.use_adam,
        decoupled_decay=config.decoupled_decay,
        backbone_lr=config.backbone_lr,
        clip_norm=config.clip_norm,
        rpn_sigma=config.rpn_sigma,
        roi_sigma=config.roi_sigma,
        sampler={"type": utils.SAMPLERS[config.sampler]},
    )
    batches = data.Batches(
        images.dataset,
        images.indices,
        resized_sizes(net, images.dataset),
        config.batch_size,
        data.Augmentation(config.flip, config.scale_jitter, config.color_jitter),
        config.seed,
        config.num_workers,
        utils.rank(),
        utils.world_size(),
        config.repeats or tiles_per_image(images.dataset, net.tile),
        net.tile,
    )
    settings = {name: value for name, value in net.settings.items() if name in SETTINGS}
    settings |= {"tile": net.tile, "repeats": batches.repeats}
    config = replace(
        config, **settings, backbone=str(net.backbone), classes=splits.class_names, lr=learner.optimizer.lr
    )

    count, classes = utils.counted(len(images.indices), "image"), utils.counted(len(splits.class_names), "class")
    say(f"training {net.backbone} {net.describe_paths()}")
    say(f"{count} of {splits.train.split!r}, with {classes}, into {folder.path}", *splits.notes, *images.notes)
    say(*notes)
    val = scorable(splits.val, net)
    test = val if splits.test is splits.val else scorable(splits.test, net)
    if config.patience and val is None:
        raise utils.UsageError("--patience needs a validation split that is not trained on, and the data has none")
    loop = TrainingLoop(config, folder, learner, batches, images.digest, val, test)
    if checkpoint:
        loop.restore(checkpoint)
    return loop


def first_model(
    config: utils.Config, dataset: data.Dataset, device: torch.device
) -> tuple[utils.Config, model.FasterRCNN, list[str]]:
    """The options as the recipe completes them, the model that a run starts from, and notes on what was chosen."""
    notes = []
    if config.recipe == "auto" and not config.resume:
        config, chosen = chosen_for(dataset, config, device)
        notes.append(f"--recipe=auto chose {utils.spelled({name: getattr(config, name) for name in chosen})}")
    net = (fine_tuned_model if config.load_path else new_model)(config, dataset.class_names)
    if config.proposals:
        keep_proposals(net, config.proposals)
    fit = fit_anchors(net, dataset, config)
    with torch.random.fork_rng([]):
        say(*what_will_serve(fit, net, dataset))
    return config, net, notes + anchor_notes(fit, net)


def resumed_checkpoint(folder: utils.RunFolder) -> model.io.Checkpoint:
    checkpoint = model.io.read_checkpoint(folder.last)
    if "run" not in checkpoint.extras:
        raise model.CheckpointError(f"{checkpoint.source}: was not written by this run, so it cannot be resumed")
    if (processes := checkpoint.extras["run"]["epoch_shape"]["processes"]) != utils.world_size():
        raise utils.UsageError(f"--resume needs the run's own number of processes, {processes}")
    return checkpoint


def scorable(dataset: data.Dataset | None, net: model.FasterRCNN) -> data.Dataset | None:
    """What the model has not seen of the split, unless that would be refused: better to hear so before training."""
    dataset = None if dataset is None else unseen_part(dataset, net)
    if dataset is None or not len(dataset):
        return None
    try:
        require_readable(dataset)
    except data.DataError as error:
        say(*str(error).split("\n"))
        return None
    return dataset
