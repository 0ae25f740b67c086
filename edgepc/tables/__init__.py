"""The one reader of users' tables. `docs/tables.md` says what it accepts."""

from edgepc.tables.dialect import Dialect
from edgepc.tables.reader import place_of, read_table

__all__ = ["Dialect", "place_of", "read_table"]
