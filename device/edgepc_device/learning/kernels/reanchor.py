"""The former place of `learning/reanchor.py`."""

from edgepc_device.learning.reanchor import LEAST_CLUSTER, reanchored

__all__ = ["LEAST_CLUSTER", "reanchored"]
