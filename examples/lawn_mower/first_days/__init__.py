"""The demo: a simulated mower's first three days in its owner's garden."""
