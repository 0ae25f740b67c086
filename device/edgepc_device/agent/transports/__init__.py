"""The ways in which messages reach the agent. Each is a `Transport`, which `loop.py` defines."""
