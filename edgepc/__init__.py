"""Probabilistic circuits that train on a workstation and keep learning on the robot."""
