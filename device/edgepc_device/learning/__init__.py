"""Changing a model: the learner, its rules, growing trees, and pooling what a fleet has learned."""
