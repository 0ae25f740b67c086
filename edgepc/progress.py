"""Progress bars for long work."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

_QUIET_SECONDS = 2  # Work that ends sooner needs no bar.


def is_first_rank() -> bool:
    """Under torchrun every rank trains, and only the first draws, prints and writes."""
    return os.environ.get("RANK", "0") == "0"


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """The items, with a bar on stderr if that is a terminal and the work takes a while.

    `total` is their number, for items that have no length.
    """
    if not (is_first_rank() and sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm  # slow to load

    return tqdm(items, desc=description, total=total, delay=_QUIET_SECONDS, mininterval=1, leave=False)
