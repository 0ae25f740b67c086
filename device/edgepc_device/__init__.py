"""The edgepc runtime: answers queries from a bundle, and learns from new rows."""

__version__ = "0.1.0"
