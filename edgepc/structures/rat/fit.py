"""The entry: data and settings in, a fit out."""

from pathlib import Path

from edgepc.structures.rat.checkpoint import Checkpoint
from edgepc.structures.rat.plan import make_plan
from edgepc.structures.rat.training import Training
from edgepc.training.fitting import Fit, TrainingSet
from edgepc.training.settings import Settings


def fit(data: TrainingSet, settings: Settings) -> Fit:
    """Train Einsum networks. The rows held out are those that decide when to stop."""
    return Training(make_plan(data, settings), data).finish()


def was_begun(data: TrainingSet, settings: Settings) -> bool:
    """Whether the checkpoint is that of a run on just these rows."""
    if not settings.checkpoint:
        return False
    return Checkpoint(Path(settings.checkpoint), make_plan(data, settings), data).is_of_this_run()
