"""A new user's first `train` and the agent's first answer, with no kernel cache, beside another checkout."""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from examples.benchmarks.agents import AGENT, as_lines, terrain_messages
from examples.tables import markdown

THIS_CHECKOUT = Path(__file__).parents[2]
ROUNDS = 3


class Cost(NamedTuple):
    seconds: float  # until the first line of output for the agent, and until the end for `train`
    processor_seconds: float


def processor_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_cold(checkout: Path, command: list[str], message: bytes = b"") -> Cost:
    """Run a command on a checkout's code, with an empty cache. Given a message, time only the reply."""
    sources = os.pathsep.join(str(checkout / folder) for folder in (".", "export", "device"))
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as log:
        environment = {**os.environ, "PYTHONPATH": sources, "NUMBA_CACHE_DIR": cache}
        spent = processor_seconds_of_children()
        begun = time.perf_counter()
        with subprocess.Popen(
            command, cwd=checkout, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
        ) as process:
            assert process.stdin and process.stdout
            process.stdin.write(message)
            process.stdin.close()
            output = process.stdout.readline() if message else process.stdout.read()
            seconds = time.perf_counter() - begun
        if process.returncode or (message and b"proba" not in output):
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} failed in {checkout}:\n{(output + log.read()).decode()}")
    return Cost(seconds, processor_seconds_of_children() - spent)


def first_minute(checkout: Path, data: Path) -> list[Cost]:
    """Of training, and then of an agent on that bundle, as on another machine."""
    row = terrain_messages(data, "test")[0]["x"]
    with tempfile.TemporaryDirectory() as folder:
        bundle = str(Path(folder, "bundle"))
        table = str(data / "terrain_csv" / "train.csv")
        train = [sys.executable, "-m", "edgepc", "train", table, "--label", "terrain", "-o", bundle]
        return [run_cold(checkout, train), run_cold(checkout, [*AGENT, bundle], as_lines([{"x": row}]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the checkout to compare with, such as an earlier release")
    parser.add_argument("--data", type=Path, required=True, help="the folder with terrain_csv/")
    parser.add_argument("--quick", action="store_true", help=f"one round instead of {ROUNDS}")
    arguments = parser.parse_args()
    if not (arguments.other / "device" / "edgepc_device").is_dir():
        parser.error(f"{arguments.other} is not a checkout of edgepc")
    checkouts = [THIS_CHECKOUT, arguments.other.resolve()]
    data = arguments.data.resolve()
    rounds = []
    for _ in range(1 if arguments.quick else ROUNDS):
        rounds.append([first_minute(checkout, data) for checkout in checkouts])
    these, others = np.median(rounds, axis=0)
    table = []
    for index, work in enumerate(["the first `train`", "the agent's first answer"]):
        this = Cost(*these[index])
        other = Cost(*others[index])
        table.append(
            {
                "work": work,
                "this, s": this.seconds,
                "the other, s": other.seconds,
                "share": this.seconds / other.seconds,
                "share of processor time": this.processor_seconds / other.processor_seconds,
            }
        )
    print(markdown(table), end="")


if __name__ == "__main__":
    main()
