"""The tests in live/ need ROS, and run as `make test-ros`. There, a missing part of ROS is a failure."""

import os

import pytest

from support.ros import trained

collect_ignore = [] if "EDGEPC_ROS2_PYTHON" in os.environ else ["live"]


@pytest.fixture
def bag_bundle(tmp_path_factory):
    """Tests must not change it."""
    return trained(tmp_path_factory.getbasetemp())
