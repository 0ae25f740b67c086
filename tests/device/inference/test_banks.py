"""Leaves that are evaluated several at a time agree with the reference, also after they have learned."""

import numpy as np
import pytest

from edgepc_device.inference.engine import Engine
from edgepc_device.inference.kernels.banks import FEWEST_UNITS, MOST_FEATURES
from edgepc_device.learning.learner import Learner
from edgepc_device.model.circuit import Block, Circuit, Kind, Prior
from edgepc_device.model.model import Model
from edgepc_device.model.vocabulary import Vocabulary
from support import reference
from support.circuits import REAL, random_inputs, random_rows, random_schema


def multivariate_leaf(rng, features, width, dof):
    size = len(features)
    rows, columns = np.tril_indices(size)
    points = rng.normal(size=(width, 2 * size + 3, size)) + rng.normal(size=(width, 1, size))
    terms = [np.ones_like(points[:, :, :1]), points, points[:, :, rows] * points[:, :, columns]]
    prior = Prior(strength=1.0, floor=0.01, dof=dof, spread=1.0 * (rows == columns))
    return Block(Kind.MULTIVARIATE, features, np.concatenate(terms, axis=2).sum(axis=1), prior)


def mixtures(size, components):
    """Two classes of so many components each, with both kinds of tail, and in two orders of the features."""
    rng = np.random.default_rng(size)
    schema = random_schema(rng, [REAL] * size)
    blocks = []
    roots = []
    for _ in range(2):
        children = len(blocks) + np.arange(components)
        for index in range(components):
            features = np.arange(size) if index % 3 else np.arange(size)[::-1]
            blocks.append(multivariate_leaf(rng, features, 1, dof=6.0 * (index % 2)))
        roots.append(len(blocks))
        blocks.append(Block(Kind.SUM, children, rng.uniform(1, 5, (1, components))))
    circuit = Circuit.from_blocks(random_inputs(rng, schema), blocks, roots)
    return Model.trained(schema, Vocabulary(["a", "b"]), circuit)


def assert_right(engine, model):
    rows = np.vstack([random_rows(0, model, 2), random_rows(1, model, 1, 0.3)])
    np.testing.assert_allclose(engine.log_joint(rows), reference.log_joint(model, rows), rtol=1e-4)


@pytest.mark.parametrize("components", [1, FEWEST_UNITS, 8, 9])
@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 9, MOST_FEATURES, MOST_FEATURES + 1])
def test_mixtures_are_right_before_and_after_learning(size, components):
    model = mixtures(size, components)
    assert_right(Engine(model), model)
    learner = Learner(model)
    learner.learn(random_rows(2, model, 6), ["a", "b"] * 3)
    assert_right(learner.rule.engine, learner.rule.current())


def test_the_units_of_one_leaf_may_lie_in_several_banks():
    rng = np.random.default_rng(0)
    schema = random_schema(rng, [REAL] * 6)
    leaves = [multivariate_leaf(rng, np.arange(6), width, dof=6.0) for width in (3, 15)]
    circuit = Circuit.from_blocks(random_inputs(rng, schema), leaves, [0, 1])
    model = Model.trained(schema, Vocabulary(range(18)), circuit)
    assert_right(Engine(model), model)
