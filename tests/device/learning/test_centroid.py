"""The rule `centroid`, on cases that can be checked on paper and against a plain restatement of the text."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from edgepc import CircuitClassifier
from edgepc.estimators import fitted_model
from edgepc_device import Runtime
from edgepc_device.learning.learner import Learner
from edgepc_device.learning.reanchor import LEAST_CLUSTER, reanchored
from edgepc_device.model.circuit import Anchor, Block, Circuit, Clusters, Family, Inputs, Kind
from edgepc_device.model.model import Model
from edgepc_device.model.schema import Feature, Schema
from edgepc_device.model.vocabulary import Vocabulary
from edgepc_export import write_bundle
from support import reference
from support.circuits import random_model, random_rows
from support.sensors import sensor_table

NAN = np.nan


def clusters(sizes, centroids=(), anchor=Anchor.EDGE):
    return Clusters(np.array(sizes, float), np.array(centroids, np.float32), anchor)


def leaf(feature, means, sizes, centroids=None):
    """Binomial units of 10 trials. Training left each with a flow of 100, unlike its cluster's size."""
    stats = np.array([[[100.0, 100.0 * mean]] for mean in means])
    kept = clusters(np.c_[sizes]) if centroids is None else clusters(np.c_[sizes], centroids, Anchor.UNIT)
    return Block(Kind.BINOMIAL, np.array([feature]), stats, clusters=kept)


def inner(kind, children, counts, kept=None):
    return Block(kind, np.array(children), np.array(counts, float), clusters=kept)


def adapted(blocks, rows):
    """The blocks of a density over two counts, after it has learned some rows."""
    schema = Schema([Feature(name, Family.COUNT, trials=10) for name in "ab"], named=True)
    inputs = Inputs(np.full(2, Family.COUNT), np.full(2, 11), np.zeros(2), np.ones(2), np.zeros(2, bool))
    model = Model.trained(schema, Vocabulary(()), Circuit.from_blocks(inputs, blocks, [len(blocks) - 1]))
    model.validate()
    learner = Learner(model, "centroid")
    learner.learn(np.array(rows, float))
    after = learner.adapted()
    expected = reference.log_joint(after, [[3, 4]])
    assert_allclose(learner.rule.engine.log_joint(np.array([[3.0, 4.0]])), expected, rtol=1e-5)
    return after.factory.circuit.blocks()


def means(block):
    return block.stats[:, 0, 1] / block.stats[:, 0, 0]


def test_algorithm_6_counts_at_the_mixing_node_and_moves_every_unit_below():
    uniform = np.ones((1, 2, 2))
    blocks = [
        *(leaf(0, [1, 3], [3, 3]), leaf(1, [2, 2], [3, 3]), inner(Kind.EINSUM, [0, 1], uniform)),
        *(leaf(0, [8, 9], [1, 1]), leaf(1, [7, 7], [1, 1]), inner(Kind.EINSUM, [3, 4], uniform)),
        inner(Kind.SUM, [2, 5], [[10, 90]], clusters([[3, 1]], [[2, 2], [8, 8]])),
    ]
    after = adapted(blocks, [[5, 4], [1, 0], [6, 9]])  # the first two are nearer to (2, 2)
    assert_array_equal(after[6].stats, [[5, 2]])
    assert_array_equal(after[6].clusters.sizes, [[5, 2]])
    assert_array_equal(after[6].clusters.centroids, [[2, 2], [8, 8]])
    assert_allclose(means(after[0]), [(3 * 1 + 5 + 1) / 5, (3 * 3 + 5 + 1) / 5], rtol=1e-15)
    assert_allclose(means(after[1]), [(3 * 2 + 4 + 0) / 5] * 2, rtol=1e-15)
    assert_allclose(means(after[3]), [(8 + 6) / 2, (9 + 6) / 2], rtol=1e-15)
    assert_allclose(means(after[4]), [(7 + 9) / 2] * 2, rtol=1e-15)
    assert_array_equal(after[2].stats, uniform)


def algorithm_7_network():
    kept = clusters([[2, 1, 0, 3]], [[1, 1], [1, 9], [9, 9]])  # no row took the edge (1, 0)
    return [
        leaf(0, [1, 8], [3, 3]),
        leaf(1, [2, 9], [2, 4]),
        inner(Kind.EINSUM, [0, 1], [[[7, 7], [7, 7]]], kept),
    ]


def test_algorithm_7_sends_cluster_i_j_to_unit_i_on_the_left_and_j_on_the_right():
    left, right, einsum = adapted(algorithm_7_network(), [[3, 7], [9, 2], [0, 6]])  # (0,1), (1,1), (0,1)
    assert_array_equal(einsum.clusters.sizes, [[2, 3, 0, 4]])
    assert_array_equal(einsum.stats, [[[2, 3], [0.01, 4]]])
    assert_allclose(means(left), [(3 * 1 + 3 + 0) / 5, (3 * 8 + 9) / 4], rtol=1e-15)
    assert_allclose(means(right), [2, (4 * 9 + 7 + 2 + 6) / 7], rtol=1e-15)
    assert_array_equal(right.clusters.sizes, [[2], [7]])


def test_a_missing_value_is_left_out_of_the_distance_and_the_mean():
    left, right, einsum = adapted(algorithm_7_network(), [[8, NAN], [NAN, NAN]])
    assert_array_equal(einsum.clusters.sizes, [[2, 1, 0, 4]])
    assert_allclose(means(left), [1, 8], rtol=1e-15)
    assert_allclose(right.stats[:, 0], [[2, 4], [4, 36]], rtol=1e-15)


@pytest.mark.parametrize(("row", "sizes"), [([9, 2], [2, 1, 1, 3]), ([NAN, 8], [2, 1, 0, 4])])
def test_a_region_einsum_takes_the_nearest_unit_of_each_child(row, sizes):
    blocks = [
        leaf(0, [1, 8], [3, 3], [[1], [9]]),
        leaf(1, [2, 9], [2, 4], [[1], [9]]),
        inner(Kind.EINSUM, [0, 1], np.ones((1, 2, 2)), clusters([[2, 1, 0, 3]], [[5, 5]], Anchor.UNIT)),
    ]
    assert_array_equal(adapted(blocks, [row])[2].clusters.sizes, [sizes])


def by_the_text(circuit, rows, labels):
    """The cluster sizes of each block after the rows, by recursion."""
    blocks = circuit.blocks()
    roots = reference.root_units(circuit)
    sizes = {index: block.clusters.sizes.copy() for index, block in enumerate(blocks) if block.clusters}

    def visit(index, unit, values, seen):
        block = blocks[index]
        scope = circuit.scope(index)
        if (index, unit) in seen:
            return
        seen.add((index, unit))
        if block.kind.is_leaf:
            sizes[index][unit] += 1
            return
        below = [(child, unit) for child in block.links]
        if block.kind != Kind.PRODUCT and not sizes[index][unit].any():
            if block.kind == Kind.EINSUM:
                below = [(child, k) for child in block.links for k in range(blocks[child].width)]
        elif block.kind != Kind.PRODUCT:
            units, edges = np.nonzero(block.clusters.sizes)
            distances = ((block.clusters.centroids - values[scope]) ** 2).sum(axis=1)
            edge = edges[np.where(units == unit, distances, np.inf).argmin()]
            sizes[index][unit, edge] += 1
            pair = divmod(edge, blocks[block.links[-1]].width)
            below = [below[edge]] if block.kind == Kind.SUM else zip(block.links, pair, strict=True)
        for child, k in below:
            visit(child, k, values, seen)

    for row, label in zip(rows, labels, strict=True):
        visit(*roots[label], reference.transform(circuit.inputs, row)[0], set())
    return np.concatenate([size.ravel() for size in sizes.values()])


@pytest.mark.parametrize("seed", range(6))
def test_random_circuits_route_as_the_text_says_singly_or_in_a_batch(seed):
    model = random_model(seed)
    labels = np.arange(60) % 3
    model = reanchored(model, random_rows(seed, model, 60), labels)
    model.validate()
    blocks = model.factory.circuit.blocks()
    for block in blocks:  # Edges that share their only row would tie.
        if block.clusters:
            block.clusters.centroids += np.random.default_rng(seed).normal(
                size=block.clusters.centroids.shape
            )
    rows = random_rows(seed + 100, model, 60)
    names = [f"c{label}" for label in labels]
    batch = Learner(model, "centroid")
    single = Learner(model, "centroid")
    batch.learn(rows, names)
    for row, name in zip(rows, names, strict=True):
        single.learn(row[None], [name])
    assert_allclose(batch.rule.circuit.sizes, by_the_text(model.factory.circuit, rows, labels))
    assert_array_equal(batch.rule.circuit.stats, single.rule.circuit.stats)
    expected = reference.log_joint(batch.adapted(), rows[:3])
    assert_allclose(batch.rule.engine.log_joint(rows[:3]), expected, rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_reanchoring_gives_each_edge_the_mass_and_mean_of_its_flow(seed):
    model = random_model(seed, depth=2)
    labels = np.arange(12) % 3
    rows = random_rows(seed, model, 12, missing=0.1)
    circuit = model.factory.circuit
    after = reanchored(model, rows, labels).factory.circuit
    assert_array_equal(after.stats, circuit.stats)
    flows = [reference.flows(circuit, row, label) for row, label in zip(rows, labels, strict=True)]
    values = np.array([reference.transform(circuit.inputs, row)[0] for row in rows])
    for index, block in enumerate(after.blocks()):
        if block.kind == Kind.PRODUCT:
            continue
        flow = np.array([both[not block.kind.is_leaf][index].ravel() for both in flows])
        sizes = block.clusters.sizes.ravel()
        assert_allclose(sizes, flow.sum(axis=0), atol=LEAST_CLUSTER + 0.02)
        if not block.kind.is_leaf:
            own = values[:, circuit.scope(index)]
            kept = flow[:, sizes > 0].T
            weight = kept @ ~np.isnan(own)
            expected = kept @ np.nan_to_num(own) / np.maximum(weight, 1e-30)
            assert_allclose(block.clusters.centroids[weight > 0.5], expected[weight > 0.5], atol=0.02)


RAT = {"structure": "rat", "depth": 2, "repetitions": 2, "units": 3, "epochs": 1}
STRUCTURES = {
    "mixture": {},
    "learnspn": {"structure": "learnspn"},
    **{init: {**RAT, "init": init} for init in ("cluster", "einsum_cluster", "region")},
    "standard": {**RAT, "init": "einsum_cluster", "per_class": False},
    "reanchored": {**RAT, "init": "random", "reanchor": True},
}


def table(**options):
    X, y = sensor_table(**options)
    return X.assign(wet=np.where(X.ax > 0, "yes", "no")), y


@pytest.mark.parametrize("name", STRUCTURES)
def test_every_structure_adapts_learns_a_class_saves_and_exports(name, tmp_path):
    CircuitClassifier(random_state=0, **STRUCTURES[name]).fit(*table()).export(tmp_path / "bundle")
    classes = ("grass", "gravel", "paving", "mud")
    (X, y), (X_test, y_test) = (table(rows=600, shift=1.0, seed=seed, classes=classes) for seed in (1, 2))
    X.iloc[::7, 1] = NAN
    runtime = Runtime.load(tmp_path / "bundle", tmp_path / "state", "centroid")
    before = runtime.score_samples(X_test).mean()
    runtime.update(X[:300], y[:300])
    runtime.save()
    reloaded = Runtime.load(tmp_path / "bundle", tmp_path / "state")
    for each in (runtime, reloaded):
        each.update(X[300:], y[300:])
    assert runtime.score_samples(X_test).mean() > before + 1
    assert (runtime.predict(X_test)[y_test == "mud"] == "mud").mean() > 0.6
    write_bundle(reloaded._learner.adapted(), tmp_path / "next")
    exported = Runtime.load(tmp_path / "next", rule="centroid")
    for other in (reloaded, exported, Runtime.load(tmp_path / "next", backend="onnx")):
        assert_allclose(other.score_samples(X_test), runtime.score_samples(X_test), rtol=1e-3, atol=1e-3)
    exported.update(X[:5], y[:5])
    runtime.reset("mud")
    runtime.update(X[y == "grass"], y[y == "grass"])
    assert runtime.classes == ["grass", "gravel", "paving"]


def test_an_invalid_row_stops_the_whole_batch(bundle):
    runtime = Runtime.load(bundle, rule="centroid")
    X, y = sensor_table(10, shift=2)
    runtime.update(X, y)
    before = runtime.score_samples(X)
    with pytest.raises(ValueError, match="row 9"):
        runtime.update(X.assign(ax=[0] * 9 + [np.inf]), y)
    assert_array_equal(runtime.score_samples(X), before)


def test_a_model_without_centroids_is_refused():
    with pytest.raises(ValueError, match=r"kept none.*reanchor"):
        Learner(random_model(0), "centroid")
    learned = CircuitClassifier(random_state=0).fit(*sensor_table()).partial_fit(*sensor_table(9))
    with pytest.raises(ValueError, match="what the rule 'flow' learned"):
        Learner(fitted_model(learned), "centroid")


def test_a_region_einsum_over_children_without_centroids_is_refused():
    left, right, einsum = algorithm_7_network()
    with pytest.raises(ValueError, match="kept none"):
        adapted([left, right, replace(einsum, clusters=clusters([[2, 1, 0, 3]], [[5, 5]], Anchor.UNIT))], [])
