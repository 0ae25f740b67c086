"""Turns a model into a folder of C99 for a microcontroller. The runtime's source is in `device/c`."""

from edgepc_export.c.budget import Budget, ram_needed
from edgepc_export.c.folder import write_c
from edgepc_export.c.plan import NEW_CLASSES

__all__ = ["NEW_CLASSES", "Budget", "ram_needed", "write_c"]
