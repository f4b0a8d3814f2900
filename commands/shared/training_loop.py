"""The epoch loop, with its records, its checkpoints and its way of stopping."""

import signal
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import data, model, trainer, utils
from .console import progress, say
from .scoring import Evaluation, evaluate, shown_settings
from .steps import step_arguments, validation_losses
from .watching import Watchers

MOST_SKIPPED_IN_A_ROW = 20
RECORDED_SCORES = ("split", "map", "map_area", "ap", "proposal_recall")


@dataclass
class TrainingLoop:
    config: utils.Config
    folder: utils.RunFolder
    learner: trainer.FasterRCNNTrainer
    batches: data.Batches
    images: str  # a digest of the training images
    val: data.Dataset | None
    test: data.Dataset | None
    loggers: Sequence[utils.Logger] = ()  # the user's own
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.net = self.learner.faster_rcnn
        self.base_lr = self.learner.optimizer.lr
        self.writes = utils.rank() == 0
        self.saver = utils.BackgroundSaver()
        self.interrupts = utils.Interrupts()
        self.watchers = Watchers()
        self.started = time.monotonic()
        self.saved_step = self.saved_records = 0

    @property
    def last_step(self) -> int:
        return self.config.epoch * len(self.batches)

    def run(self) -> None:
        config = self.config
        if self.writes:
            self.folder.write_history(self.history)  # without what a killed run recorded after its last checkpoint
            boards = [utils.TensorBoard(self.folder.path / "tensorboard", self.history)] if config.tensorboard else []
            visdom = utils.Dashboard(
                config.env, config.port, self.net.label_names, self.history, "port" in config.given
            )
            self.watchers = Watchers([visdom, *boards, *self.loggers])
        with self.interrupts.handled():
            try:
                validation = self.validate()
                while not self.is_complete():
                    with self.interrupts.held():
                        self.train_epoch()
                    validation = self.validate()
                if self.is_out_of_patience():
                    self.go_back_to_best()
                    validation = None
                self.finish(validation if validation and self.test is self.val else self.score(self.test))
            except (utils.Stopped, data.DataError, MemoryError):
                self.saver.wait()
                say(f"stopped; train --env={config.env} --resume goes on from step {self.saved_step}")
                raise
            finally:
                self.watchers.close()
                self.saver.wait()

    def validations(self) -> list[dict[str, Any]]:
        return [record for record in self.history if self.val and record.get("split") == self.val.split]

    def best_validation(self) -> dict[str, Any] | None:
        return max(self.validations(), key=lambda record: record["map"] or 0, default=None)

    def is_out_of_patience(self) -> bool:
        patience, best = self.config.patience, self.best_validation()
        return bool(patience and best and self.validations()[-1]["epoch"] - best["epoch"] >= patience)

    def is_complete(self) -> bool:
        return self.step >= self.last_step or self.is_out_of_patience()

    def go_back_to_best(self) -> None:
        say(f"no better mAP for {utils.counted(self.config.patience or 0, 'epoch')}, so the best weights are taken")
        self.saver.wait()
        if self.writes:
            self.net.adopt(model.io.read_checkpoint(self.folder.best))
        utils.share_weights(self.net)

    def train_epoch(self) -> None:
        """Train to the end of the epoch, or until a signal comes or an image fails, and then save."""
        steps = len(self.batches)
        epoch, first = divmod(self.step, steps)
        batches = self.until_stopped(self.batches.epoch(epoch, first))
        try:
            with progress(batches, f"epoch {epoch + 1}/{self.config.epoch}", steps, first) as bar:
                for batch in bar:
                    self.train_step(batch)
                    self.watchers.estimate_time(self.last_step - self.step)
                    if self.step % self.config.plot_every == 0 or self.step % steps == 0:
                        bar.set_postfix_str(f"loss {self.record_losses():.3f}", refresh=False)
                        self.show(self.watchers.show_pictures, self.net, batch.examples[0])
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
        self.learner.optimizer.lr = self.base_lr * utils.lr_factor(self.config, self.step, len(self.batches))
        self.learner.train_step(*step_arguments(self.net, batch, self.config.seed, self.step))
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
        self.show(self.watchers.show_confusion, self.learner.meters)
        self.learner.reset_meters()
        return losses["total_loss"]

    def require_progress(self) -> None:
        steps, in_a_row = len(self.batches), self.learner.optimizer.skipped_in_a_row
        if in_a_row >= min(MOST_SKIPPED_IN_A_ROW, self.last_step):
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
        self.show(self.watchers.log, self.history[-1])

    def show(self, method: Callable[..., None], *arguments: Any) -> None:
        """A logger that raises stops the run, which loses nothing by it."""
        try:
            method(*arguments)
        except BaseException:
            self.learner.reset_meters()
            self.save_last()
            raise

    def validate(self) -> Evaluation | None:
        """At the end of an epoch, score the validation split, and keep the weights if they are the best so far."""
        if self.val is None or self.step == 0 or self.step % len(self.batches) or self.was_scored(self.val):
            return None
        evaluation, best = evaluate(self.net, self.val, self.config, fits_threshold=True), self.best_validation()
        losses = validation_losses(self.learner, self.batches, self.val)
        figure = utils.format_figure(evaluation.scores["map"])
        say(f"mAP on {self.val.split!r}: {figure}%, with a loss of {losses['val_total_loss']:.3f}")
        if self.writes and (best is None or (evaluation.scores["map"] or 0) > (best["map"] or 0)):
            self.saver.save(self.learner.checkpoint(), self.folder.best, self.net.device)
        self.record(**{name: evaluation.scores[name] for name in RECORDED_SCORES}, **losses)
        return evaluation

    def was_scored(self, dataset: data.Dataset) -> bool:
        return any((record["step"], record.get("split")) == (self.step, dataset.split) for record in self.history)

    def score(self, dataset: data.Dataset | None) -> Evaluation | None:
        if dataset is None:
            return None
        evaluation = evaluate(self.net, dataset, self.config, fits_threshold=self.val is None)
        if not self.was_scored(dataset):
            self.record(**{name: evaluation.scores[name] for name in RECORDED_SCORES})
        return evaluation

    def finish(self, evaluation: Evaluation | None) -> None:
        if not self.writes:
            return
        report, title = self.folder.report, self.config.env
        if len(self.history) > self.saved_records:
            self.write_last()  # with the last scores, and their threshold
        if evaluation is None:
            settings = shown_settings(self.config)
            utils.write_report(
                report, title=title, class_names=self.net.label_names, history=self.history, settings=settings
            )
        else:
            print(utils.format_scores(evaluation.scores))
            evaluation.write_report(report, title, self.history, self.config)
        self.saver.wait()
        say(f"weights: {self.folder.last}", f"report: {report}")

    def save_last(self) -> None:
        if self.writes and self.step > self.saved_step:
            self.write_last()
            if not self.saved_step:
                self.saver.wait()
                self.folder.note_checkpoint()
        self.saved_step = self.step

    def write_last(self) -> None:
        state = {
            "step": self.step,
            "seconds": time.monotonic() - self.started,
            "history": self.history,
            "images": self.images,
            "epoch_shape": {"images": len(self.batches.indices), "processes": self.batches.world_size},
        }
        content = self.learner.checkpoint(save_optimizer=not self.is_complete()) | {"run": state}
        self.saver.save(content, self.folder.last, self.net.device)
        self.saved_records = len(self.history)

    def restore(self, checkpoint: model.io.Checkpoint) -> None:
        state = checkpoint.extras["run"]
        self.learner.restore(checkpoint)
        self.step = self.saved_step = state["step"]
        self.history = state["history"]
        self.saved_records = len(self.history)
        self.started -= state["seconds"]
