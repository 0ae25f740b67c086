"""The RAM that a model needs on a microcontroller."""

from __future__ import annotations

from edgepc.training.fitting import TrainingSet
from edgepc_device.model.circuit import Circuit
from edgepc_device.model.model import Model
from edgepc_device.model.vocabulary import Vocabulary
from edgepc_export.c import ram_needed


def circuit_ram(data: TrainingSet, circuit: Circuit) -> int:
    """The bytes that a model of just this circuit needs, learning included."""
    classes = Vocabulary(range(data.class_count) if data.is_labelled else ())
    return ram_needed(Model.trained(data.schema, classes, circuit))
