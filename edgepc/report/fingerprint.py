"""Recognising the rows that a model was trained on, in any order and in any part.

Each row has a hash. A fingerprint keeps the smallest hashes of the training rows, which are a random sample
of them. Any other row whose hash is as small either is in that sample, or was no training row.
"""

from __future__ import annotations

import base64

import numpy as np
from numpy.typing import NDArray

from edgepc.report.rows import Rows
from edgepc_device.model.schema import Schema

Hashes = NDArray[np.uint64]

# They take 5 kB in a bundle, and a part of 1% of the training rows holds one of them 99 times in 100.
_MOST_HASHES = 500
_STORED = np.dtype("<u8")
# The constants of SplitMix64. Stored fingerprints depend on them.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_SHIFTS_AND_FACTORS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def fingerprint(rows: Rows, schema: Schema) -> str:
    smallest = _distinct_hashes(rows, schema)[:_MOST_HASHES]
    return base64.b64encode(smallest.astype(_STORED).tobytes()).decode()


def share_known(rows: Rows, schema: Schema, known_fingerprint: str) -> float:
    """The share of the distinct rows that the fingerprint's table has too. Of a large table, an estimate."""
    known = np.frombuffer(base64.b64decode(known_fingerprint), _STORED)
    hashes = _distinct_hashes(rows, schema)
    if len(known) == _MOST_HASHES:
        hashes = hashes[hashes <= known.max()]
    return float(np.isin(hashes, known).mean()) if len(hashes) else 0.0


def _distinct_hashes(rows: Rows, schema: Schema) -> Hashes:
    """In rising order."""
    parts = []
    for batch in rows.batches("comparing rows"):
        # In float32, so that the last digit that a file's format keeps makes no difference.
        values = schema.encode(batch.features).astype(np.float32)
        values[values == 0] = 0  # -0 has other bits
        values[np.isnan(values)] = np.nan  # and so have some NaNs
        hashes = np.zeros(len(values), np.uint64)
        for column in values.view(np.uint32).T:
            hashes = _mixed(hashes + column)
        parts.append(hashes)
    return np.unique(np.concatenate(parts))


def _mixed(bits: Hashes) -> Hashes:
    bits = bits + _INCREMENT
    for shift, factor in _SHIFTS_AND_FACTORS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits
