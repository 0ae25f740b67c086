"""RAT-SPN Einsum networks, trained in torch. `docs/einsum-networks.md` describes the method.

The estimators call `fit_rat`. Experiments can change the plan, and look at the network between epochs:

    schema, rows = describe(X, "binomial")
    settings = Settings(objective="nll", learning_rate=0.2, batch_size=100, validation=0)
    plan = replace(make_plan(schema, rows, labels, settings), optimiser="sgd")
    training = Training(plan, rows, labels)        # initialises
    for epoch in training.epochs():                # 0 before training, then 1, 2, ...
        training.log_likelihood(test_rows)         # (rows, classes), from torch
        training.circuit()

`labelled=False` in the plan trains a standard network on -log p(x). None of this is public.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from edgepc.einsum.plan import make_plan
from edgepc.einsum.training import Training
from edgepc.settings import Settings
from edgepc_device.circuit import Circuit, Ints
from edgepc_device.schema import Schema


def fit_rat(schema: Schema, rows: NDArray[Any], labels: Ints, settings: Settings) -> Circuit:
    """A circuit with one root unit for each label, which run from 0. A density's labels are all 0."""
    training = Training(make_plan(schema, rows, labels, settings), rows, labels)
    for _ in training.epochs():
        pass
    return training.circuit()
