"""The graph reads a sensor's codes as the runtime does."""

import numpy as np
import onnxruntime

from edgepc import CircuitClassifier


def test_the_graph_replaces_error_codes_and_codes_that_mark_a_class(tmp_path):
    y = np.arange(450) % 3
    X = np.random.default_rng(0).normal(80 + 12 * y[:, None], 1.5, (450, 2))
    X[::25, 0] = -9999
    X[1::25, 0] = 6553.5
    X[y == 2, 1] = 65535
    model = CircuitClassifier(random_state=0).fit(X, y)
    model.export(tmp_path / "bundle")
    session = onnxruntime.InferenceSession(tmp_path / "bundle" / "model.onnx")
    (log_prob,) = session.run(["log_prob"], {"x": X.astype(np.float32)})
    np.testing.assert_allclose(log_prob, model.score_samples(X), atol=1e-3)
