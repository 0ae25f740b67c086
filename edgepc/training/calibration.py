"""Making a fitted circuit into a model whose confidence can be acted on."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from edgepc.training.fitting import Fit, TrainingSet, Trial
from edgepc_device.inference.engine import Engine
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.model import Model
from edgepc_device.model.notes import Notes
from edgepc_device.model.vocabulary import Vocabulary
from edgepc_device.stream import novelty

MOST_ROWS = 5000
TEMPERATURES = np.geomspace(1, 1024, 41)


def calibrated(data: TrainingSet, classes: Vocabulary, fit: Fit) -> Model:
    """The model, with the temperature and novelty threshold of its held-out rows, or else of its own rows."""
    trials = [trial for trial in fit.trials if len(trial.held_out)] or [
        Trial(fit.circuit, np.arange(len(data.rows)))
    ]
    step = 1 + sum(len(trial.held_out) for trial in trials) // MOST_ROWS
    held_out = [
        (
            Engine(Model.trained(data.schema, classes, trial.circuit)),
            data.rows[trial.held_out[::step]].astype(np.float64, order="C"),
        )
        for trial in trials
    ]
    log_joint = np.concatenate([engine.log_joint(rows) for engine, rows in held_out])
    labels = np.concatenate([data.labels[trial.held_out[::step]] for trial in trials])
    return replace(
        Model.trained(data.schema, classes, fit.circuit),
        temperature=best_temperature(log_joint, labels),
        notes=Notes(novelty=novelty.calibrate(held_out)),
    )


def best_temperature(log_joint: Floats, labels: Ints) -> float:
    # The cap keeps one glitch, or one wrong label, from flattening every answer.
    losses = [
        np.minimum(-log_softmax(log_joint / t, axis=1)[np.arange(len(labels)), labels], 20).mean()
        for t in TEMPERATURES
    ]
    return float(TEMPERATURES[np.argmin(np.round(losses, 6))])
