"""Fixtures that several test files share. All data here is simulated."""

import pytest

from support.sensors import sensor_table


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """The default classifier of `sensor_table()`. Tests must not change it."""
    from edgepc import CircuitClassifier

    path = tmp_path_factory.mktemp("bundles") / "mower"
    CircuitClassifier(random_state=0).fit(*sensor_table()).export(path)
    return path
