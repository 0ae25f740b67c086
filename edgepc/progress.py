"""Progress bars for long work."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], description: str) -> Iterable[T]:
    """The items, with a bar on stderr once they have taken two seconds."""
    return tqdm(items, desc=description, delay=2, mininterval=1, leave=False)
