"""Rows in time: the history, late labels, novelty, drift, and when to save."""
