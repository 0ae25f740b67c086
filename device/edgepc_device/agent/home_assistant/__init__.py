"""The agent as a device in Home Assistant: `discovery.py` describes it, and `panel.py` works it."""
