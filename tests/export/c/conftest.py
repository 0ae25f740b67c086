import pytest

from edgepc_device.storage.bundle import read_bundle
from support.chip import Chip


@pytest.fixture(scope="session")
def compiled(bundle, tmp_path_factory):
    return Chip.of(read_bundle(bundle).model, tmp_path_factory.mktemp("chip") / "mower")


@pytest.fixture
def chip(compiled):
    """The shared `bundle` on a new chip."""
    return compiled.new()
