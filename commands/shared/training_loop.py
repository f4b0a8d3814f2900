"""The epoch loop, with its records, its checkpoints and its way of stopping."""

import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import data, model, trainer, utils
from .console import progress, say
from .scoring import Evaluation, evaluate

MOST_SKIPPED_IN_A_ROW = 20
SECONDS_BETWEEN_PICTURES = 10


@dataclass
class TrainingLoop:
    config: utils.Config
    folder: utils.RunFolder
    learner: trainer.FasterRCNNTrainer
    batches: data.Batches
    images: str  # a digest of the training images
    val: data.Dataset | None
    test: data.Dataset | None
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.net = self.learner.faster_rcnn
        self.base_lr = self.learner.optimizer.lr
        self.writes = utils.rank() == 0
        self.saver = utils.BackgroundSaver()
        self.interrupts = utils.Interrupts()
        self.dashboard: utils.Dashboard | None = None
        self.started = self.pictured = time.monotonic()
        self.saved_step = 0

    def run(self) -> None:
        if self.writes:
            self.folder.write_history(self.history)  # without what a killed run recorded after its last checkpoint
            expected = "port" in self.config.given
            self.dashboard = utils.Dashboard(
                self.config.env, self.config.port, self.net.label_names, self.history, expected
            )
        with self.interrupts.handled():
            try:
                validation = self.validate()
                while self.step < self.config.epoch * len(self.batches):
                    with self.interrupts.held():
                        self.train_epoch()
                    validation = self.validate()
                self.finish(validation if self.test is self.val else self.score(self.test))
            except (utils.Stopped, data.DataError, MemoryError):
                self.saver.wait()
                say(f"stopped; train --env={self.config.env} --resume goes on from step {self.saved_step}")
                raise
            finally:
                if self.dashboard:
                    self.dashboard.close()
                self.saver.wait()

    def train_epoch(self) -> None:
        """Train to the end of the epoch, or until a signal comes or an image fails, and then save."""
        steps = len(self.batches)
        epoch, first = divmod(self.step, steps)
        batches = self.until_stopped(self.batches.epoch(epoch, first))
        try:
            with progress(batches, f"epoch {epoch + 1}/{self.config.epoch}", steps, first) as bar:
                for batch in bar:
                    self.train_step(batch)
                    if self.step % self.config.plot_every == 0 or self.step % steps == 0:
                        bar.set_postfix_str(f"loss {self.record_losses():.3f}", refresh=False)
                        self.show_pictures(batch.examples[0].index_in_dataset)
        except (data.DataError, model.engine.StepTooLarge):
            self.save_last()
            self.saver.wait()  # while signals are held: torchrun sends one as soon as any process has ended
            raise
        self.save_last()

    def until_stopped(self, batches: Iterator[data.Batch]) -> Iterator[data.Batch]:
        """The batches, up to where any process gets a signal or cannot read one. All stop at the same step."""
        while True:
            try:
                batch = next(batches, None)
            except data.DataError:
                utils.any_process(True)
                raise
            if utils.any_process(bool(self.interrupts.received)):
                self.interrupts.received = self.interrupts.received or signal.SIGTERM
                return
            if batch is None:
                return
            yield batch

    def train_step(self, batch: data.Batch) -> None:
        net = self.net
        self.learner.optimizer.lr = self.base_lr * utils.lr_factor(self.config, self.step, len(self.batches))
        # A seed for each step makes the samples of a resumed run those of an unbroken one.
        seed = hash((self.config.seed, self.step, utils.rank()))
        (torch.cuda.manual_seed if net.device.type == "cuda" else torch.default_generator.manual_seed)(seed)
        images = [torch.from_numpy(example.image) for example in batch.examples]
        sizes, scales = [example.size for example in batch.examples], [example.scale for example in batch.examples]
        with model.engine.advising(f"{net.device} has no room for a batch of images; lower --batch-size"):
            imgs = net.preprocessor(images, sizes, net.canvas_size(batch.canvas), net.device)
        self.learner.train_step(imgs, batch.bboxes, batch.labels, scales, sizes, batch.crowds)
        self.step += 1

    def record_losses(self) -> float:
        self.saver.check()
        taken, skipped = self.learner.meters.steps.tolist()
        if skipped:
            self.require_progress()
            say(
                f"skipped {utils.counted(skipped, 'step')} before step {self.step}: the loss or gradient was not finite"
            )
        losses = self.learner.get_meter_data()
        if taken:
            self.record(seconds=round(time.monotonic() - self.started, 2), lr=self.learner.optimizer.lr, **losses)
        if self.dashboard and self.dashboard.live:
            self.dashboard.show_confusion(*self.learner.meters.confusion())
        self.learner.reset_meters()
        return losses["total_loss"]

    def require_progress(self) -> None:
        steps, in_a_row = len(self.batches), self.learner.optimizer.skipped_in_a_row
        if in_a_row >= min(MOST_SKIPPED_IN_A_ROW, self.config.epoch * steps):
            first = self.step - in_a_row
            failed = range(first, min(self.step, first + MOST_SKIPPED_IN_A_ROW))
            indices = dict.fromkeys(i for step in failed for i in self.batches.plan(step // steps)[step % steps])
            names = ", ".join(str(self.batches.dataset.paths[i]) for i in list(indices)[:MOST_SKIPPED_IN_A_ROW])
            raise FloatingPointError(
                f"the loss or its gradient has not been finite for {utils.counted(in_a_row, 'step')}, "
                f"so the weights were kept; try a lower --lr. It began with these images: {names}"
            )

    def record(self, **values: Any) -> None:
        self.history.append({"step": self.step, "epoch": (self.step - 1) // len(self.batches) + 1, **values})
        if self.writes:
            self.folder.append_history(self.history[-1])
        if self.dashboard:
            self.dashboard.log(self.history[-1])

    def show_pictures(self, index: int) -> None:
        if self.dashboard and self.dashboard.live and time.monotonic() >= self.pictured:
            self.pictured = time.monotonic() + SECONDS_BETWEEN_PICTURES
            try:
                sample, names = self.batches.dataset[index], self.net.class_names
            except data.ImageError:  # the loader will meet it too, at a point where every process can stop
                return
            (bbox,), (label,), (score,) = self.net.predict([sample.image], visualize=True)
            truth = utils.vis_bbox(sample.image, sample.bbox, sample.label, label_names=names)
            self.dashboard.show_images(truth, utils.vis_bbox(sample.image, bbox, label, score, names))

    def validate(self) -> Evaluation | None:
        """At the end of an epoch, score the validation split, and keep the weights if they are the best so far."""
        if self.val is None or self.step == 0 or self.step % len(self.batches):
            return None
        best = max((record["map"] or 0 for record in self.history if "map" in record), default=-1)
        evaluation = self.score(self.val)
        assert evaluation is not None
        say(f"mAP on {self.val.split!r}: {utils.format_figure(evaluation.scores['map'])}%")
        if self.writes and (evaluation.scores["map"] or 0) > best:
            self.saver.save(self.learner.checkpoint(), self.folder.best, self.net.device)
        return evaluation

    def score(self, dataset: data.Dataset | None) -> Evaluation | None:
        if dataset is None:
            return None
        evaluation = evaluate(self.net, dataset, self.config)
        self.record(**{name: evaluation.scores[name] for name in ("split", "map", "map_area", "ap", "proposal_recall")})
        return evaluation

    def finish(self, evaluation: Evaluation | None) -> None:
        if not self.writes:
            return
        report, title = self.folder.report, self.config.env
        if evaluation is None:
            utils.write_report(report, title=title, class_names=self.net.label_names, history=self.history)
        else:
            print(utils.format_scores(evaluation.scores))
            evaluation.write_report(report, title, self.history)
        self.saver.wait()
        say(f"weights: {self.folder.last}", f"report: {report}")

    def save_last(self) -> None:
        if self.writes and self.step > self.saved_step:
            complete = self.step == self.config.epoch * len(self.batches)
            seconds = time.monotonic() - self.started
            state: dict[str, Any] = {
                "step": self.step,
                "seconds": seconds,
                "history": self.history,
                "images": self.images,
            }
            state["epoch_shape"] = {"images": len(self.batches.indices), "processes": self.batches.world_size}
            content = self.learner.checkpoint(save_optimizer=not complete) | {"run": state}
            self.saver.save(content, self.folder.last, self.net.device)
            if not self.saved_step:
                self.saver.wait()
                self.folder.note_checkpoint()
        self.saved_step = self.step

    def restore(self, checkpoint: model.io.Checkpoint) -> None:
        state = checkpoint.extras["run"]
        self.learner.restore(checkpoint)
        self.step = self.saved_step = state["step"]
        self.history = state["history"]
        self.started -= state["seconds"]
