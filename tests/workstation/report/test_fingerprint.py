import numpy as np
import pandas as pd
import pytest

from edgepc.report.fingerprint import fingerprint, share_known
from edgepc.report.rows import Rows
from edgepc_device.model.schema import Feature, Schema

SCHEMA = Schema([Feature("a"), Feature("b")], named=True)


def rows(values):
    return Rows(pd.DataFrame(values, columns=["a", "b"]))


def test_a_small_part_of_a_large_table_is_recognised():
    trained, other = np.random.default_rng(0).normal(size=(2, 100_000, 2))
    known = fingerprint(rows(trained), SCHEMA)
    assert len(known) < 6000
    assert share_known(rows(trained[:2000][::-1]), SCHEMA, known) == 1
    assert share_known(rows(other), SCHEMA, known) == share_known(rows(trained[:, ::-1]), SCHEMA, known) == 0
    mixed = np.vstack([trained[:25_000], other[:75_000]])
    assert share_known(rows(mixed), SCHEMA, known) == pytest.approx(0.25, abs=0.05)


def test_equal_values_have_one_hash_whatever_their_bits():
    known = fingerprint(rows([[0.0, np.nan], [0.1, 2]]), SCHEMA)
    assert fingerprint(rows([[np.float32(0.1), 2], [-0.0, -np.nan]]), SCHEMA) == known
