"""A block's parameters, from its statistics, as `docs/architecture.md` defines them."""

from __future__ import annotations

import numpy as np

from edgepc_device.model.circuit import TINY, Block, Floats, Ints


def shares(counts: Floats, strength: float) -> Floats:
    """Smoothed counts, normalised along the last axis."""
    smoothed = counts + strength + TINY
    return smoothed / smoothed.sum(axis=-1, keepdims=True)


def gaussian(block: Block) -> tuple[Floats, Floats]:
    """Means and variances, each (units, features)."""
    count, total, squares = np.moveaxis(block.stats, 2, 0)
    mean, strength = total / (count + TINY), block.prior.strength + TINY
    scatter = np.maximum(squares - total * mean, 0)
    return mean, (scatter + strength * block.prior.spread) / (count + strength) + block.prior.floor


def binomial(block: Block, trials: Ints) -> Floats:
    """(units, features, 2): p and 1 - p."""
    count, successes = np.moveaxis(block.stats, 2, 0)
    return shares(
        np.stack([successes, np.maximum(count * trials - successes, 0)], axis=2), block.prior.strength
    )


def multivariate(block: Block) -> tuple[Floats, Floats]:
    """Locations (units, features), and the scale matrices' lower triangles (units, features, features)."""
    size, strength = len(block.links), block.prior.strength + TINY
    count, total = block.stats[:, :1], block.stats[:, 1 : 1 + size]
    mean, mass = total / (count + TINY), count + strength
    rows, columns = np.tril_indices(size)
    ridge = block.prior.floor * np.ldexp(0.5, np.frexp(mass)[1]) * (rows == columns)
    scatter = block.stats[:, 1 + size :] - mean[:, rows] * total[:, columns]
    scale = np.zeros((block.width, size, size))
    scale[:, rows, columns] = (scatter + strength * block.prior.spread + ridge) / mass
    return mean, scale
