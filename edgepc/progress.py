"""Progress bars for long work."""

import os
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], description: str) -> Iterable[T]:
    """The items, with a bar on stderr once they have taken two seconds."""
    silent = os.environ.get("RANK", "0") != "0"  # Under torchrun, one process draws for all.
    return tqdm(items, desc=description, delay=2, mininterval=1, leave=False, disable=silent)
