"""Training from raw, timestamped logs. `docs/reference/logs.md` says what they may look like."""

from edgepc.data.logs.table import WindowTable, read_logs

__all__ = ["WindowTable", "read_logs"]
