"""edgepc beside emlearn on the terrain episodes: accuracy on this machine, and costs on QEMU's Cortex-M4."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgepc import CircuitClassifier
from edgepc_device.storage.bundle import read_bundle
from edgepc_export.c import write_c
from examples.benchmarks.microcontroller import rivals
from examples.benchmarks.microcontroller.builds import Contestant, Part, Size
from examples.benchmarks.shift_sets import Episode

COLUMNS = ["before", "after", "RAM", "flash", "predict", "worst", "predict and learn", "worst"]


def run_contest(episodes: Sequence[Episode], folder: Path) -> None:
    empty = Contestant("nobody.c", folder).size()
    results = defaultdict(list)
    for number, episode in enumerate(episodes):
        for name, figures in _episode(episode, folder / f"episode{number}", empty):
            results[name].append(figures)
    print("Accuracy in %, bytes and instructions. Sizes and `worst` are the highest of any episode.\n")
    print("| |", " | ".join(COLUMNS), "|")
    print("|---" * (1 + len(COLUMNS)) + "|")
    for name, rows in results.items():
        before, after, ram, flash, predict, worst_predict, learn, worst_learn = np.array(rows).T
        counts = [
            ram.max(),
            flash.max(),
            predict.mean(),
            worst_predict.max(),
            learn.mean(),
            worst_learn.max(),
        ]
        cells = [f"{before.mean():.1f}", f"{after.mean():.1f}", *(f"{count:,.0f}" for count in counts)]
        print(f"| {name} |", " | ".join(cells), "|")


def _episode(episode: Episode, folder: Path, empty: Size) -> Iterator[tuple[str, list[float]]]:
    for ram in (None, "16k"):
        home = folder / str(ram)
        CircuitClassifier(random_state=0, ram=ram).fit(*episode.train).export(home / "bundle")
        write_c(read_bundle(home / "bundle").model, home / "circuit")
        figures = _measure(Contestant("circuit.c", home / "circuit"), episode, empty)
        yield f"edgepc, --ram {ram}" if ram else "edgepc", figures
        if not ram:
            write_c(read_bundle(home / "bundle").model, home / "steady", steady=True)
            yield "edgepc, --steady", _measure(Contestant("circuit.c", home / "steady"), episode, empty)
        own_ram = int(figures[COLUMNS.index("RAM")])
        own_flash = int(figures[COLUMNS.index("flash")])
        note = ", in the smaller" if ram else ""
        forest = rivals.forest(episode, home / "forest", own_flash, empty.flash)
        yield f"emlearn's forest{note}", _measure(forest, episode, empty)
        neighbours = rivals.neighbours(episode, home / "neighbours", own_ram)
        yield f"emlearn's neighbours{note}", _measure(neighbours, episode, empty)


def _measure(contestant: Contestant, episode: Episode, empty: Size) -> list[float]:
    """The figures of `COLUMNS`. RAM includes the stack."""
    test = Part(episode.test, is_learned=False)
    stream = Part(episode.stream, is_learned=True)
    _, truth = episode.test
    best = contestant.on_host(test, stream, test).best
    costs = contestant.on_chip(stream)
    size = contestant.size()
    return [
        100 * np.mean(best[: len(truth)] == truth),
        100 * np.mean(best[-len(truth) :] == truth),
        size.ram - empty.ram + costs.stack.max(),
        size.flash - empty.flash,
        costs.to_predict.mean(),
        costs.to_predict.max(),
        costs.to_learn_too.mean(),
        costs.to_learn_too.max(),
    ]
