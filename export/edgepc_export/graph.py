"""The whole ONNX graph: the branches, their mixture, and the three outputs."""

from __future__ import annotations

import json

import numpy as np
import onnx
from onnx import helper

from edgepc_device import __version__
from edgepc_device.inference.onnx_backend import BRANCH_WEIGHTS, NO_WEIGHT
from edgepc_device.model.circuit import starts
from edgepc_device.model.model import Model
from edgepc_device.model.surgery import assemble, parts
from edgepc_device.storage.codec import encode_features
from edgepc_export.builder import FLOAT, Builder
from edgepc_export.inputs import without_codes
from edgepc_export.levels import Levels

OPSET, IR_VERSION = 18, 8  # old enough for the runtimes that boards ship with
_LARGEST_GRAPH = 2**31 - 2**24  # protobuf's limit, less room for the nodes


def build_graph(model: Model) -> onnx.ModelProto:
    g = Builder()
    log_prior = g.constant(np.log(model.class_prior))
    likelihood, factory = _likelihoods(g, model)
    joint = g("Add", likelihood, log_prior, output="log_joint")
    g("ReduceLogSumExp", joint, g.ints([1]), keepdims=0, output="log_prob")

    def posterior(likelihood: str) -> str:
        tempered = g("Mul", likelihood, g.constant(1 / model.temperature))
        return g("Softmax", g("Add", tempered, log_prior), axis=1)

    proba = posterior(likelihood)
    if factory:
        known = np.isin(np.arange(len(model.class_prior)), model.factory.classes)
        own = posterior(g("Where", g.constant(known, bool), factory, g.constant(NO_WEIGHT)))
        share = g("MatMul", proba, g.constant((1 - model.trust) * known[:, None]))
        g("Add", g("Mul", proba, g.constant(np.where(known, model.trust, 1))), g("Mul", own, share))
    g.nodes[-1].output[0] = "proba"
    if sum(len(tensor.raw_data) for tensor in g.initializers) > _LARGEST_GRAPH:
        raise ValueError("the model is larger than the 2 GB that an ONNX file can hold: train a smaller one")

    classes = len(model.class_prior)
    shapes: dict[str, list[str | int]] = {
        "proba": ["rows", classes],
        "log_prob": ["rows"],
        "log_joint": ["rows", classes],
    }
    inputs = [helper.make_tensor_value_info("x", FLOAT, ["rows", len(model.schema)])]
    outputs = [helper.make_tensor_value_info(name, FLOAT, shape) for name, shape in shapes.items()]
    result = helper.make_model(
        helper.make_graph(g.nodes, "edgepc", inputs, outputs, g.initializers),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="edgepc",
        producer_version=__version__,
    )
    metadata = {"features": encode_features(model.schema), "classes": list(model.classes.words)}
    helper.set_model_props(result, {name: json.dumps(value) for name, value in metadata.items()})
    return result


def _likelihoods(g: Builder, model: Model) -> tuple[str, str | None]:
    """(rows, classes): log p(x | y) under all branches and, if there are several, under the factory's."""
    runs = [[model.factory.circuit]]  # Branches with equal inputs become one circuit, and share its levels.
    for branch in model.branches[1:]:
        if branch.circuit.inputs.same_as(runs[-1][0].inputs):
            runs[-1].append(branch.circuit)
        else:
            runs.append([branch.circuit])
    circuits = [
        run[0] if len(run) == 1 else assemble(part for c in run for part in parts(c.copy())) for run in runs
    ]
    rows = without_codes(g, model.schema)
    pieces = [Levels(g, circuit, rows).roots for circuit in circuits]
    roots = pieces[0] if len(pieces) == 1 else g("Concat", *pieces, axis=0)
    places = np.zeros((len(model.branches), len(model.class_prior)), np.int64)
    first = starts(np.array([len(branch.classes) for branch in model.branches]))
    for index, branch in enumerate(model.branches):
        places[index, branch.classes] = np.arange(first[index], first[index + 1])
    if len(model.branches) == 1:
        return g("Transpose", roots if (np.diff(places) == 1).all() else g.gather(roots, places[0])), None
    weights = g.constant(np.maximum(model.log_weights(), NO_WEIGHT)[:, :, None], name=BRANCH_WEIGHTS)
    mixed = g.reduce("LogSumExp", g("Add", g.gather(roots, places), weights), 0)
    return g("Transpose", mixed), g("Transpose", g.gather(roots, places[0]))
