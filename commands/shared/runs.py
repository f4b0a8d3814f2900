"""Which run, and which of its checkpoints, the options mean."""

from pathlib import Path

from .. import model, utils
from .console import say


def find_checkpoint(config: utils.Config) -> tuple[str, utils.RunFolder | None]:
    """--load-path, else the checkpoint of --env, else the latest run's; and the run that it lies in, if any."""
    if config.load_path is None:
        run = utils.RunFolder.named(config) if "env" in config.given else utils.RunFolder.latest(config.runs_dir)
        path = str(run.last)
    else:
        path = (
            str(utils.RunFolder(Path(config.load_path)).last) if Path(config.load_path).is_dir() else config.load_path
        )
        run = utils.RunFolder(Path(path).parent)
    return path, run if run.exists and Path(path).is_file() else None


def chosen_checkpoint(config: utils.Config) -> tuple[str, utils.RunFolder | None]:
    """`find_checkpoint` for the commands in which --env, too, says what to load."""
    path, run = find_checkpoint(config)
    if "env" in config.given and Path(path).parent.resolve() != utils.RunFolder.named(config).path.resolve():
        raise utils.UsageError(f"--env={config.env} and --load-path={path} name different detectors; give one of them")
    return path, run


def announce(action: str, path: str, run: utils.RunFolder | None, net: model.FasterRCNN | None = None) -> None:
    """Name the checkpoint in use and how `net` runs, and say if its training has not ended."""
    say(f"{action} {path} {net.describe_paths()}" if net else f"{action} {path}")
    if run and not run.report.exists():  # which spares reading a finished run's checkpoint twice
        extras = model.io.read_checkpoint(path).extras
        if "run" in extras and "optimizer" in extras:
            step = extras["run"]["step"]
            say(f"that run is unfinished, at step {step:,}; train --env={run.path.name} --resume goes on with it")
