"""Training from raw, timestamped logs. `docs/raw-signals.md` says what they may look like."""

from edgepc.logs.table import WindowTable, read_logs

__all__ = ["WindowTable", "read_logs"]
