"""The kernels of the rule `centroid`, and re-anchoring."""
