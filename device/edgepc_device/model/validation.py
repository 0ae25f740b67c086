"""Checks that a circuit is well formed. Kernels check no bounds, so nothing reaches them without this."""

import numpy as np

from edgepc_device.model.circuit import FLOOR, SPREAD, Anchor, Circuit, Family, Inputs, Kind

MAX_VALUES = 4096  # of one discrete feature

_FAMILY_OF_LEAF = {
    Kind.GAUSSIAN: Family.REAL,
    Kind.MULTIVARIATE: Family.REAL,
    Kind.BINOMIAL: Family.COUNT,
    Kind.CATEGORICAL: Family.CATEGORY,
}


def require(condition: object, problem: str) -> None:
    """Raise `ValueError` unless the condition holds, in every element if it has several."""
    if not np.all(np.asarray(condition)):
        raise ValueError(problem)


def validate(circuit: Circuit) -> None:
    """Raise `ValueError` unless every index is in range and the circuit is smooth and decomposable."""
    _check_inputs(circuit.inputs)
    _check_blocks(circuit)
    _check_links(circuit)
    _check_roots(circuit)
    _check_scopes(circuit)
    _check_lengths(circuit)
    _check_numbers(circuit)


def _check_inputs(inputs: Inputs) -> None:
    arrays = inputs.family, inputs.size, inputs.centre, inputs.scale, inputs.warp
    require([array.shape == (len(inputs),) for array in arrays], "the input arrays differ in length")
    require(np.isin(inputs.family, list(Family)), "a feature's family is unknown")
    require(np.isfinite([inputs.centre, inputs.scale]) & (inputs.scale > 0), "a centre or scale is unusable")
    real = inputs.family == Family.REAL
    require(np.where(real, inputs.size == 0, inputs.size > 0), "a feature's size does not fit its family")
    require(inputs.size <= MAX_VALUES, f"a discrete feature has more than {MAX_VALUES} values")
    untouched = (inputs.centre == 0) & (inputs.scale == 1) & ~inputs.warp
    require(real | untouched, "a discrete feature is rescaled")


def _check_blocks(circuit: Circuit) -> None:
    kind = circuit.kind
    width = circuit.width
    fan = circuit.fan
    columns = kind, width, fan, circuit.prior_start, circuit.anchor
    require([column.shape == (len(circuit),) for column in columns], "the block arrays differ in length")
    require(len(circuit) > 0 and len(circuit.roots) > 0, "the circuit is empty")
    require(np.isin(kind, list(Kind)) & np.isin(circuit.anchor, list(Anchor)), "a block's kind is unknown")
    require((width > 0) & (fan > 0), "a block has no units or no links")
    require(width <= len(circuit.stats), "a block has more units than the circuit has statistics")
    require(circuit.link_start[-1] == len(circuit.links), "the number of links is wrong")
    require(fan[kind == Kind.EINSUM] == 2, "an einsum does not have two children")


def _check_links(circuit: Circuit) -> None:
    links = circuit.links
    owner = np.repeat(np.arange(len(circuit)), circuit.fan)
    owner_kind = circuit.kind[owner]
    end = np.where(circuit.is_leaf[owner], len(circuit.inputs), owner)  # A child comes before its parent.
    require((links >= 0) & (links < end), "a link is out of range")
    for kind, family in _FAMILY_OF_LEAF.items():
        features = links[owner_kind == kind]
        require(circuit.inputs.family[features] == family, "a leaf does not fit its feature's family")
    aligned = np.isin(owner_kind, [Kind.PRODUCT, Kind.SUM])
    same_width = circuit.width[links[aligned]] == circuit.width[owner[aligned]]
    require(same_width, "a sum or product differs in width from a child")


def _check_roots(circuit: Circuit) -> None:
    first = circuit.unit_start
    require((circuit.roots >= 0) & (circuit.roots < first[-1]), "a root is out of range")
    whole = [np.arange(first[block], first[block + 1]) for block in circuit.root_blocks]
    require(np.array_equal(circuit.roots, np.concatenate(whole)), "the roots are not whole blocks")


def _check_scopes(circuit: Circuit) -> None:
    scopes = circuit.scope_bits
    for block, (kind, links) in enumerate(zip(circuit.kind.tolist(), circuit.link_lists, strict=True)):
        if kind == Kind.SUM:
            if any(scopes[child] != scopes[block] for child in links):
                raise ValueError(f"the children of sum {block} differ in scope")
            continue
        features = len(links) if circuit.is_leaf[block] else sum(scopes[child].bit_count() for child in links)
        if features != scopes[block].bit_count():
            raise ValueError(f"block {block} has a feature in its scope twice")
    everything = (1 << len(circuit.inputs)) - 1
    require([scopes[block] == everything for block in circuit.root_blocks], "a root leaves a feature out")


def _check_lengths(circuit: Circuit) -> None:
    require(circuit.stat_start[-1] == len(circuit.stats), "the number of statistics is wrong")
    prior_end = circuit.prior_start + circuit.prior_size
    require((circuit.prior_start >= 0) & (prior_end <= len(circuit.priors)), "a prior is out of range")
    require(circuit.anchor[circuit.kind == Kind.PRODUCT] == Anchor.NONE, "a product has clusters")
    require(circuit.size_start[-1] == len(circuit.sizes), "the number of cluster sizes is wrong")
    require(circuit.centroid_start[-1] == len(circuit.centroids), "the number of centroids is wrong")


def _check_numbers(circuit: Circuit) -> None:
    for numbers in (circuit.stats, circuit.priors, circuit.sizes, circuit.centroids):
        require(np.isfinite(numbers), "a statistic, prior or centroid is not finite")
    real = circuit.is_real_leaf
    counts = circuit.stats[np.repeat(~real, np.diff(circuit.stat_start))]
    require(np.all(counts >= 0) and np.all(circuit.sizes >= 0), "a count is negative")
    require(circuit.priors[circuit.prior_start[:, None] + np.arange(SPREAD)] >= 0, "a prior is negative")
    require(circuit.priors[circuit.prior_start[real] + FLOOR] > 0, "a real leaf has no variance floor")
