"""The public face of the device package."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from edgepc_device.inference.engine import Engine
from edgepc_device.inference.onnx_backend import OnnxFactory
from edgepc_device.inference.queries import Queries
from edgepc_device.learning.learner import Learner
from edgepc_device.model.circuit import Floats
from edgepc_device.storage.bundle import GRAPH
from edgepc_device.storage.learner import StoredLearner, open_learner


class Runtime(Queries):
    """Answers queries from a bundle, and learns from new rows. Make one with `load`.

    `X` is (rows, features): an array or nested lists in the order of `features`, or a data frame, whose
    columns are matched by name. NaN and None are missing.
    """

    def __init__(self, learner: Learner, factory: OnnxFactory | None = None) -> None:
        self._learner, self._encode, self._factory = learner, learner.schema.encode, factory

    @classmethod
    def load(
        cls,
        bundle: str | Path,
        state: str | Path | None = None,
        rule: str | None = None,
        backend: str = "numba",
        *,
        half_life: float | None = None,
        budget: int | None = None,
    ) -> Runtime:
        """Open a bundle, with what was learned so far.

        Args:
            bundle: the bundle's folder.
            state: the folder that `save` writes to. It need not exist yet.
            rule: "flow", "centroid", "grow" or "grow_published". By default the state's rule, or "flow".
            backend: "numba", or "onnx" to evaluate the factory branch with ONNX Runtime.
            half_life: for "flow": a row counts half once its class has learned this many more.
            budget: for "grow": the most bytes that the growing circuit may take.
        """
        if backend not in ("numba", "onnx"):
            raise ValueError(f"backend must be numba or onnx, not {backend!r}")
        learner = open_learner(bundle, state, rule, half_life=half_life, budget=budget)
        if backend == "numba":
            return cls(learner)
        return cls(learner, OnnxFactory(learner.bundle.model, learner.bundle.path / GRAPH))

    def _engine(self) -> Engine:
        return self._learner.rule.engine

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of `predict_proba`'s columns. Those learned on the device come last."""
        return list(self._learner.classes.words)

    @property
    def features(self) -> list[str]:
        return [feature.name for feature in self._learner.schema.features]

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        if not self._learner.classes:
            raise ValueError("this is a density model, which has no classes: use score_samples")
        return self._learner.classes.array[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes): the calibrated probability of each class."""
        return self._learner.rule.engine.proba(self._encode(X), self._factory)

    def score_samples(self, X: Any) -> Floats:
        """log p(x) of each row, in the units of the input, with missing values marginalised."""
        return self._learner.rule.engine.log_prob(self._encode(X), self._factory)

    def update(self, X: Any, y: Any = None) -> None:
        """Learn from rows. If one is invalid, none is learned. An unseen label starts a new class."""
        self._learner.learn(self._encode(X), y)

    def reset(self, label: object = None) -> None:
        """Forget all that was learned on the device, or all about one class. `save` makes it last."""
        self._learner.reset(label)

    def status(self) -> dict[str, Any]:
        """The number of updates, and the running accuracy of the factory and the adapted model."""
        return self._learner.status()

    def save(self) -> None:
        """Write the state. It is durable when this returns."""
        if not isinstance(self._learner, StoredLearner) or self._learner.folder is None:
            raise ValueError("there is nowhere to save: load the runtime with a state folder")
        self._learner.folder.write(self._learner.snapshot())
