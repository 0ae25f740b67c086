"""The queries, against enumeration of tiny circuits and against quadrature, by the reference evaluator."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from edgepc_device import Runtime
from edgepc_device.learning.learner import Learner
from edgepc_device.model.circuit import Block, Circuit, Kind
from edgepc_device.model.model import Model
from edgepc_device.model.vocabulary import Vocabulary
from support import reference
from support.circuits import (
    CATEGORY,
    COUNT,
    REAL,
    random_inputs,
    random_leaf,
    random_model,
    random_rows,
    random_schema,
)

DISCRETE = [COUNT, COUNT, CATEGORY, CATEGORY]
SEEDS = range(6)


@functools.cache
def enumerated(seed):
    """A model (density or classifier, with one branch or two), every row, and p(row, class)."""
    model = random_model(seed, DISCRETE, classes=(0, 2, 2)[seed % 3], depth=2, adapted=seed > 2)
    states = np.array(list(itertools.product(*(range(f.size) for f in model.schema.features))), float)
    joint = np.exp(reference.log_joint(model, states))
    assert joint.sum() == pytest.approx(1)
    return model, states, joint


def posterior(seed, row, label=None):
    """Over all states, given a row's observed values."""
    _, states, joint = enumerated(seed)
    weights = ((states == row) | np.isnan(row)).all(axis=1) * (
        joint.sum(1) if label is None else joint[:, label]
    )
    return weights / weights.sum()


def cases(seed):
    """Rows with gaps, each with no class or, in a classifier, now and then with one."""
    model = enumerated(seed)[0]
    rows = random_rows(seed, model, 8, missing=0.5)
    rows[0] = np.nan
    labels = [index % len(model.classes) if model.classes and index % 3 == 1 else None for index in range(8)]
    return model, rows, labels, [None if k is None else f"c{k}" for k in labels] if model.classes else None


@pytest.mark.parametrize("seed", SEEDS)
def test_marginals_and_conditionals_equal_sums_over_states(seed):
    model, rows, labels, y = cases(seed)
    _, states, joint = enumerated(seed)
    runtime = Runtime(Learner(model))
    query = np.random.default_rng(seed).random(rows.shape) < 0.5
    matches = ((states == rows[:, None]) | np.isnan(rows[:, None])).all(axis=2)
    assert_allclose(np.exp(runtime.score_samples(rows)), matches @ joint.sum(axis=1), rtol=1e-4)
    given = [posterior(seed, *case) for case in zip(np.where(query, np.nan, rows), labels, strict=True)]
    assert_allclose(
        np.exp(runtime.score_conditional(rows, query, y)), (given * matches).sum(axis=1), rtol=1e-4
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_imputing_gives_rounded_means_and_the_likeliest_categories(seed):
    model, rows, labels, y = cases(seed)
    states = enumerated(seed)[1]
    filled = model.schema.encode(Runtime(Learner(model)).impute(rows, y))
    for row, label, result in zip(rows, labels, filled, strict=True):
        weights = posterior(seed, row, label)
        likeliest = [np.bincount(column.astype(int), weights).argmax() for column in states.T[2:]]
        assert_array_equal(result, [*np.rint(weights @ states[:, :2]), *likeliest])


@pytest.mark.parametrize("seed", SEEDS)
def test_samples_follow_the_probabilities(seed):
    model, rows, labels, y = cases(seed)
    states = enumerated(seed)[1]
    count = 4000
    drawn = model.schema.encode(Runtime(Learner(model)).sample(count, rows, y, seed))
    for row, label, own in zip(rows, labels, drawn.reshape(len(rows), count, -1), strict=True):
        seen = (own[:, None] == states).all(axis=2).sum(axis=0)
        weights = posterior(seed, row, label)
        assert seen.sum() == count
        low, high = stats.binom.interval(1 - 1e-6, count, weights.clip(0, 1))
        assert ((low <= seen) & (seen <= high)).all()


def best_path(model, row, label):
    """log of the largest term of p(row, class), when every sum of the circuit is multiplied out."""
    best = -np.inf
    for branch, log_weights in zip(model.branches, model.log_weights(), strict=True):
        blocks = branch.circuit.blocks()
        values, _ = reference.transform(branch.circuit.inputs, row)

        @functools.cache
        def value(index, unit, blocks=tuple(blocks), values=tuple(values), inputs=branch.circuit.inputs):
            block = blocks[index]
            if block.kind.is_leaf:
                return reference.leaf(block, unit, np.array(values), inputs.size)
            if block.kind == Kind.PRODUCT:
                return sum(value(child, unit) for child in block.links)
            weights = np.log(reference.shares(block.stats[unit], block.prior.strength))
            if block.kind == Kind.SUM:
                return np.max(weights + [value(child, unit) for child in block.links])
            left, right = ([value(child, k) for k in range(blocks[child].width)] for child in block.links)
            return np.max(weights + np.add.outer(left, right))

        for own, root in zip(branch.classes, reference.root_units(branch.circuit), strict=True):
            if label in (None, own):
                scales = np.log(branch.circuit.inputs.scale).sum()
                best = max(best, value(*root) + log_weights[own] + np.log(model.class_prior[own]) - scales)
    return best


@pytest.mark.parametrize("seed", SEEDS)
def test_a_completion_holds_the_largest_term_of_the_circuit(seed):
    model, rows, labels, y = cases(seed)
    states = enumerated(seed)[1]
    filled = model.schema.encode(Runtime(Learner(model)).complete(rows, y))
    for row, label, result in list(zip(rows, labels, filled, strict=True))[:5]:
        candidates = states[posterior(seed, row) > 0]
        assert (candidates == result).all(axis=1).any()
        assert best_path(model, result, label) > max(best_path(model, x, label) for x in candidates) - 1e-4


def test_the_completion_of_a_deterministic_circuit_is_the_most_probable_state():
    rng = np.random.default_rng(0)
    schema = random_schema(rng, [CATEGORY, CATEGORY, COUNT, COUNT])
    inputs = random_inputs(rng, schema)
    blocks = []
    for value in np.eye(inputs.size[0]):  # The first feature decides the child.
        blocks.append(Block(Kind.CATEGORICAL, np.array([0]), value[None]))
        blocks += [random_leaf(rng, inputs, np.array(scope), 1) for scope in ([1], [2, 3])]
        blocks.append(Block(Kind.PRODUCT, len(blocks) - np.array([1, 2, 3]), np.zeros((1, 0))))
    blocks.append(Block(Kind.SUM, np.arange(3, len(blocks), 4), rng.random((1, inputs.size[0]))))
    model = Model.trained(schema, Vocabulary(()), Circuit.from_blocks(inputs, blocks, [len(blocks) - 1]))
    states = np.array(list(itertools.product(*map(range, inputs.size))), float)
    log_prob = reference.log_joint(model, states)[:, 0]
    rows = random_rows(0, model, 30, missing=0.6)
    matches = ((states == rows[:, None]) | np.isnan(rows[:, None])).all(axis=2)
    expected = states[np.where(matches, log_prob, -np.inf).argmax(axis=1)]
    assert_array_equal(schema.encode(Runtime(Learner(model)).complete(rows)), expected)


def real_model(seed, warp):
    model = random_model(seed, [REAL] * 4, classes=2, depth=1, adapted=seed % 2 == 0)
    branches = []
    for branch in model.branches:
        inputs = replace(branch.circuit.inputs, warp=np.full(4, warp))
        branches.append(replace(branch, circuit=replace(branch.circuit, inputs=inputs)))
    return replace(model, branches=tuple(branches))


def along(model, row, feature, grid):
    """p(feature | the row's observed values), on a grid. The numba evaluator has its own tests."""
    rows = np.tile(row, (len(grid), 1))
    rows[:, feature] = grid
    return np.exp(Runtime(Learner(model)).score_samples(rows) - logsumexp(reference.log_joint(model, [row])))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_imputed_real_value_is_the_conditional_mean(seed):
    model = real_model(seed, warp=False)
    grid = np.linspace(-100, 100, 8001)
    row = np.array([np.nan, 1.0, np.nan, -0.5])
    filled = Runtime(Learner(model)).impute([row])[0]
    for feature in (0, 2):
        mean = np.trapezoid(grid * along(model, row, feature, grid), grid)
        assert filled[feature] == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_real_samples_follow_the_conditional_density(seed):
    model = real_model(seed, warp=seed > 2)
    grid = np.sinh(np.linspace(-25, 25, 20001))
    row = np.array([np.nan, np.nan, 4.0, np.nan])
    drawn = Runtime(Learner(model)).sample(5000, [row], random_state=seed)

    def level(row, feature, values):
        density = along(model, row, feature, grid)
        return np.interp(values, grid[1:], np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(grid)))

    for feature in (0, 1, 3):
        assert stats.kstest(level(row, feature, drawn[:, feature]), "uniform").pvalue > 1e-4


def single_leaf(seed, dof):
    rng = np.random.default_rng(seed)
    schema = random_schema(rng, [REAL] * 11)
    inputs = replace(random_inputs(rng, schema), warp=np.zeros(11, bool))
    leaves = (random_leaf(rng, inputs, rng.permutation(11), 1) for _ in range(99))
    leaf = next(leaf for leaf in leaves if leaf.kind == Kind.MULTIVARIATE and leaf.prior.dof == dof)
    return Model.trained(schema, Vocabulary(()), Circuit.from_blocks(inputs, [leaf], [0])), leaf


@pytest.mark.parametrize("dof", [0, 6])
def test_a_multivariate_leaf_is_conditioned_by_the_textbook_formulas(dof):
    model, leaf = single_leaf(0, dof)
    inputs = model.factory.circuit.inputs
    order = np.argsort(leaf.links)
    mean, scale = reference.multivariate(leaf.stats[0], leaf.prior, 11)
    mean = inputs.restore(mean[order])
    scale = scale[np.ix_(order, order)] * np.outer(inputs.scale, inputs.scale)
    gap = np.arange(11) % 3 == 0
    row = random_rows(0, model, 1)[0]
    offset = (row - mean)[~gap]
    inverse = np.linalg.inv(scale[np.ix_(~gap, ~gap)])
    gain = scale[np.ix_(gap, ~gap)] @ inverse
    covariance = scale[np.ix_(gap, gap)] - gain @ scale[np.ix_(~gap, gap)]
    covariance *= (dof + offset @ inverse @ offset) / (dof + len(offset) - 2) if dof else 1
    runtime = Runtime(Learner(model))
    given = [np.where(gap, np.nan, row)]
    for filled in (runtime.complete(given), runtime.impute(given)):
        assert_allclose(filled[0, gap], mean[gap] + gain @ offset, atol=1e-3)
    drawn = runtime.sample(40_000, given, random_state=0)[:, gap]
    whitened = drawn @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert_allclose(np.cov(whitened.T), np.eye(4), atol=0.04)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_real_value_gives_a_larger_term_than_the_completion(seed):
    model = real_model(seed, warp=False)
    row = np.array([0.5, np.nan, -1.0, 1.0])
    filled = Runtime(Learner(model)).complete([row])[0]
    others = [
        np.where(np.isnan(row), x, row) for x in [*np.linspace(-5, 5, 21), *(filled[1] + [-0.02, 0.02])]
    ]
    assert best_path(model, filled, None) > max(best_path(model, other, None) for other in others) - 1e-5
