"""Seeded random circuits, models and rows, with every kind of block."""

import numpy as np

from edgepc_device.model.circuit import Block, Circuit, Family, Inputs, Kind, Prior
from edgepc_device.model.model import Branch, Model, Role
from edgepc_device.model.schema import Feature, Schema
from edgepc_device.model.vocabulary import Vocabulary

REAL, COUNT, CATEGORY = Family
MIXED = [REAL] * 5 + [COUNT] * 3 + [CATEGORY] * 2


def random_schema(rng, families):
    features = []
    for index, family in enumerate(families):
        trials = int(rng.choice([1, 1, 2, 4])) if family == COUNT else 0
        categories = tuple("abc"[: rng.integers(2, 4)]) if family == CATEGORY else ()
        features.append(Feature(f"f{index}", family, trials, categories))
    return Schema(features, named=True)


def random_inputs(rng, schema):
    family = np.array([feature.family for feature in schema.features], np.int8)
    size = np.array([feature.size for feature in schema.features], np.int32)
    real = family == REAL
    centre = np.where(real, rng.normal(size=len(real)), 0)
    scale = np.where(real, rng.uniform(0.5, 2, len(real)), 1)
    return Inputs(family, size, centre, scale, real & (rng.random(len(real)) < 0.5))


def random_leaf(rng, inputs, features, width):
    """A leaf over features of one family, with the statistics of a few weighted rows."""
    weights = rng.uniform(0.1, 3, (width, 6))
    sizes = inputs.size[features]
    count = len(features)
    strength = float(rng.choice([0.0, 0.5, 3.0]))
    if inputs.family[features[0]] == CATEGORY:
        return Block(Kind.CATEGORICAL, features, rng.uniform(0.1, 5, (width, sizes.sum())), Prior(strength))
    mass = np.broadcast_to(weights.sum(axis=1)[:, None], (width, count))
    if inputs.family[features[0]] == COUNT:
        sums = mass * (sizes - 1) * rng.uniform(0.05, 0.95, (width, count))
        return Block(Kind.BINOMIAL, features, np.stack([mass, sums], axis=2), Prior(strength))
    rows = rng.normal(size=(width, 6, count)) + rng.normal(size=(width, 1, count))
    sums = np.einsum("kn,knf->kf", weights, rows)
    products = np.einsum("kn,knf,kng->kfg", weights, rows, rows)
    if rng.random() < 0.4:
        stats = np.stack([mass, sums, np.einsum("kff->kf", products)], axis=2)
        return Block(Kind.GAUSSIAN, features, stats, Prior(strength, 0.01, spread=rng.uniform(0.5, 2, count)))
    root = rng.normal(size=(count, count))
    lower = np.tril_indices(count)
    prior = Prior(strength, 0.05, float(rng.choice([0.0, 6.0])), (root @ root.T / count)[lower])
    return Block(Kind.MULTIVARIATE, features, np.hstack([mass[:, :1], sums, products[(..., *lower)]]), prior)


def random_circuit(rng, inputs, classes=1, depth=3, widths=(1, 2, 3, 9)):
    blocks = []
    made = {}

    def add(block):
        blocks.append(block)
        return len(blocks) - 1

    def inner(kind, children, shape):
        return add(
            Block(kind, np.array(children), rng.uniform(0.1, 5, shape), Prior(float(rng.choice([0, 0.5]))))
        )

    def build(scope, width, depth):
        key = frozenset(scope.tolist()), width
        if key not in made or rng.random() < 0.7:  # otherwise the block gets a second parent
            made[key] = fresh(scope, width, depth)
        return made[key]

    def fresh(scope, width, depth):
        kind = rng.choice([Kind.SUM, Kind.PRODUCT, Kind.EINSUM] if len(scope) > 1 else [Kind.SUM])
        if depth == 0:
            groups = [scope[inputs.family[scope] == family] for family in np.unique(inputs.family[scope])]
            leaves = [add(random_leaf(rng, inputs, group, width)) for group in groups]
            return leaves[0] if len(leaves) == 1 else inner(Kind.PRODUCT, leaves, (width, 0))
        if kind == Kind.SUM:
            children = [build(scope, width, depth - 1) for _ in range(rng.integers(1, 4))]
            return inner(Kind.SUM, children, (width, len(children)))
        halves = np.split(rng.permutation(scope), [rng.integers(1, len(scope))])
        if kind == Kind.PRODUCT:
            return inner(Kind.PRODUCT, [build(half, width, depth - 1) for half in halves], (width, 0))
        sides = rng.choice(widths, 2).tolist()
        children = [build(half, side, depth - 1) for half, side in zip(halves, sides, strict=True)]
        return inner(Kind.EINSUM, children, (width, *sides))

    scope = np.arange(len(inputs))
    shared = rng.random() < 0.5
    roots = [fresh(scope, classes, depth)] if shared else [fresh(scope, 1, depth) for _ in range(classes)]
    return Circuit.from_blocks(inputs, blocks, roots)


def random_model(seed, families=MIXED, classes=3, depth=3, adapted=False):
    """A classifier, or a density if `classes` is 0. If adapted, its local branch has one class more."""
    rng = np.random.default_rng(seed)
    schema = random_schema(rng, families)
    known = max(classes, 1)
    count = known + (adapted and classes > 0)
    factory = random_circuit(rng, random_inputs(rng, schema), known, depth)
    branches = [Branch(Role.FACTORY, factory, np.arange(known, dtype=np.int32))]
    if adapted:
        local = random_circuit(rng, factory.inputs if seed % 2 else random_inputs(rng, schema), count, depth)
        branches.append(Branch(Role.LOCAL, local, np.arange(count, dtype=np.int32), 0.7))
    names = Vocabulary(f"c{index}" for index in range(count if classes else 0))
    prior = rng.dirichlet(np.full(count, 5))
    model = Model(schema, names, prior, tuple(branches), rng.uniform(1, 3), rng.uniform(0.1, 0.9))
    model.validate()
    return model


def random_rows(seed, model, count=20, missing=0.0):
    """Encoded rows that float32 holds exactly."""
    rng = np.random.default_rng(seed)
    columns = [
        rng.integers(f.size, size=count) if f.size else rng.normal(0, 2, count) for f in model.schema.features
    ]
    rows = np.column_stack(columns).astype(np.float32).astype(np.float64)
    rows[rng.random(rows.shape) < missing] = np.nan
    return rows
