"""Fixtures that several test files share. All data here is simulated."""

import gc

import pytest

from support.sensors import sensor_table


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The default classifier of `sensor_table()`. Tests must not change it."""
    from edgepc import CircuitClassifier

    path = tmp_path_factory.mktemp("bundles") / "mower"
    CircuitClassifier(random_state=0).fit(*sensor_table()).export(path)
    return path


def pytest_collection_finish():
    """The libraries' objects live to the end, so the garbage collector need not look at them again."""
    gc.freeze()
