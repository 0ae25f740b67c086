"""emlearn's random forest within some flash, and its nearest neighbours within some RAM."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

import emlearn
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

from edgepc_device.model.circuit import Floats, Ints
from examples.benchmarks.microcontroller.builds import Contestant
from examples.benchmarks.shift_sets import Episode

STEPS = 256  # to a standard deviation
LIMIT = 8 * STEPS  # keeps emlearn's squared distances within 32 bits
FIRST_TREES = 20  # from whose size that of more trees is guessed
NEIGHBOUR_COUNTS = (1, 3, 5, 9, 15)
ITEM_BYTES = 2 + 8  # beside a row's values: its label, and its entry in the list of distances


def _array(kind: str, name: str, values: Iterable[object]) -> str:
    return f"static const {kind} {name}[] = {{{', '.join(map(str, values))}}};\n"


def _quantiser(episode: Episode, folder: Path) -> Callable[[Floats], Ints]:
    """Write `scaling.h`. Returns what the chip then does to a row."""
    x, _ = episode.train
    centres = x.mean(axis=0)
    factors = STEPS / x.std(axis=0)
    folder.mkdir()
    (folder / "scaling.h").write_text(
        f"enum {{ FEATURES = {len(centres)}, LIMIT = {LIMIT} }};\n"
        + _array("float", "centres", centres.tolist())
        + _array("float", "factors", factors.tolist())
    )
    return lambda rows: np.clip((rows - centres) * factors, -LIMIT, LIMIT).astype(np.int16)


def forest(episode: Episode, folder: Path, flash: int, overhead: int) -> Contestant:
    """As many trees as fit, written out as code, which is emlearn's fastest form."""
    quantise = _quantiser(episode, folder)
    x, y = episode.train

    def build(trees: int) -> tuple[Contestant, int]:
        fitted = RandomForestClassifier(trees, random_state=0).fit(quantise(x), y)
        converted = emlearn.convert(fitted, method="inline", dtype="int16_t")
        converted.save(file=str(folder / "trees.h"), name="trees", include_proba=False)
        contestant = Contestant("forest.c", folder, [Path(emlearn.includedir)])
        return contestant, contestant.size().flash - overhead

    trees = FIRST_TREES
    contestant, size = build(trees)
    while True:
        trees = trees * flash // size
        contestant, size = build(trees)
        if size <= flash:
            return contestant


def neighbours(episode: Episode, folder: Path, ram: int) -> Contestant:
    """As many rows as fit. It votes among the number of neighbours that is best on a third of the stream."""
    quantise = _quantiser(episode, folder)
    x, y = episode.train
    room = ram // (2 * x.shape[1] + ITEM_BYTES)
    rng = np.random.default_rng(0)
    first = rng.permutation(len(y))[:room]
    count = _best_count(episode, quantise, room)
    (folder / "items.h").write_text(
        f"enum {{ ROOM = {room}, ITEMS = {len(first)}, NEIGHBOURS = {count} }};\n"
        + _array("int16_t", "first_data", quantise(x[first]).ravel())
        + _array("int16_t", "first_labels", y[first])
    )
    return Contestant("neighbours.c", folder, [Path(emlearn.includedir)])


def _best_count(episode: Episode, quantise: Callable[[Floats], Ints], room: int) -> int:
    stream_x, stream_y = episode.stream
    cut = 2 * len(stream_y) // 3
    x = quantise(np.vstack([episode.train[0], stream_x[:cut]])).astype(float)
    y = np.concatenate([episode.train[1], stream_y[:cut]])
    kept = np.random.default_rng(0).permutation(len(y))[:room]
    held_x = quantise(stream_x[cut:]).astype(float)
    scores = [
        KNeighborsClassifier(k).fit(x[kept], y[kept]).score(held_x, stream_y[cut:]) for k in NEIGHBOUR_COUNTS
    ]
    return NEIGHBOUR_COUNTS[int(np.argmax(scores))]
