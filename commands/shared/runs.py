"""Which run, and which of its checkpoints, the options mean."""

from pathlib import Path

from .. import utils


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
