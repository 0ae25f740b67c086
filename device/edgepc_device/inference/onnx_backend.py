"""Evaluating the factory branch with ONNX Runtime."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import Model

BRANCH_WEIGHTS = "branch_log_weights"  # the graph's (branches, classes, 1) initialiser
NO_WEIGHT = -1e38  # stands for -inf there, which log-sum-exp mishandles
# In ONNX Runtime 1.19 to 1.25, this turns the graph of a format 1 bundle into one that cannot run.
_FAULTY_OPTIMISER = "MatmulTransposeFusion"


class OnnxFactory:
    """The factory branch's log-likelihoods, from a bundle's graph."""

    def __init__(self, model: Model, graph: Path) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise ValueError('backend="onnx" needs ONNX Runtime: install the extra `onnx`') from None
        if not graph.exists():
            raise ValueError(f'backend="onnx" needs {graph}, which is missing')
        self._model = model
        options = onnxruntime.SessionOptions()
        if len(model.branches) > 1:  # The graph mixes all branches, so take the others' weight away.
            weights = np.full((len(model.branches), len(model.class_prior), 1), NO_WEIGHT, np.float32)
            weights[0] = 0
            self._weights = onnxruntime.OrtValue.ortvalue_from_numpy(weights)  # must outlive the session
            options.add_initializer(BRANCH_WEIGHTS, self._weights)
        self._session = onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], disabled_optimizers=[_FAULTY_OPTIMISER]
        )

    def __call__(self, rows: Floats) -> Floats:
        self._model.schema.check(rows)
        (log_joint,) = self._session.run(["log_joint"], {"x": rows.astype(np.float32)})
        return log_joint - np.log(self._model.class_prior)
