"""One file per command, each with a `run(config)`, and the files that they share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING or "." in __package__:
    from .. import data, detector, model, trainer, utils
else:
    import data
    import detector
    import model
    import trainer
    import utils

__all__ = ["data", "detector", "model", "trainer", "utils"]
