"""Answering, learning, training and the agent on the terrain tables, beside an earlier revision."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from examples.benchmarks.revisions import THIS_CHECKOUT, add_revision_option, checked_out, environment_for
from examples.benchmarks.timing import duration
from examples.tables import markdown

WORKER = Path(__file__).with_name("worker.py")
ROUNDS = 15


class Item(NamedTuple):
    title: str
    request: str  # a method of the worker, and its arguments


MIXTURE = [
    Item("one row", "row mixture"),
    Item("1,000 rows", "batch mixture"),
    Item("learn a row, `flow`", "learn mixture flow"),
    Item("learn a row, `centroid`", "learn mixture centroid"),
    Item("the agent answers a row", "agent x"),
    Item("the agent answers and learns a row", "agent x,label"),
    Item("train", "train mixture"),
]
OTHERS = [
    Item("LearnSPN: one row", "row learnspn"),
    Item("LearnSPN: 1,000 rows", "batch learnspn"),
    Item("LearnSPN: learn a row, `grow`", "learn learnspn grow"),
    Item("LearnSPN: train", "train learnspn"),
    Item("RAT: one row", "row rat"),
    Item("RAT: 1,000 rows", "batch rat"),
    Item("RAT: learn a row, `flow`", "learn rat flow"),
    Item("RAT: learn a row, `centroid`", "learn rat centroid"),
    Item("RAT: train", "train rat"),
]


def start_worker(checkout: Path, data: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, WORKER, data],
        cwd=checkout,
        env=environment_for(checkout),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(worker: subprocess.Popen[str], request: str) -> float:
    assert worker.stdin and worker.stdout
    print(request, file=worker.stdin, flush=True)
    reply = worker.stdout.readline()
    if not reply:
        raise SystemExit(f"a worker ended at {request!r}")
    return float(reply)


def compare(workers: list[subprocess.Popen[str]], item: Item) -> dict[str, object]:
    """The workers take turns. Their first round compiles, and does not count."""
    rounds = [[ask(worker, item.request) for worker in workers] for _ in range(1 + ROUNDS)]
    now, earlier = np.array(rounds[1:]).T
    low, middle, high = np.quantile(earlier / now, [0.25, 0.5, 0.75])
    return {
        "work": item.title,
        "now": duration(float(np.median(now))),
        "earlier": duration(float(np.median(earlier))),
        "times as fast": middle,
        "middle half of the rounds": f"{low:.2f} to {high:.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with terrain_csv/")
    parser.add_argument("--quick", action="store_true", help="only the default model")
    add_revision_option(parser)
    arguments = parser.parse_args()
    data = arguments.data.resolve()
    items = MIXTURE if arguments.quick else MIXTURE + OTHERS
    with (
        checked_out(arguments.against) as other,
        start_worker(THIS_CHECKOUT, data) as this_worker,
        start_worker(other, data) as other_worker,
    ):
        table = [compare([this_worker, other_worker], item) for item in items]
    print(markdown(table), end="")


if __name__ == "__main__":
    main()
