"""The time and memory that a simulated CSV file of a million rows takes to read, and to train on.

python -m examples.benchmarks.tables
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from edgepc import cli
from edgepc.data.tables import read_table
from examples.tables import markdown

ROWS, FEATURES, CLASSES = 1_000_000, 30, 5


def simulate(path: Path) -> None:
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=ROWS)
    columns = {f"f{i}": (rng.normal(size=ROWS) + (labels == i % CLASSES)).round(6) for i in range(FEATURES)}
    pyarrow.csv.write_csv(pa.table({**columns, "ground": labels}), path)


def train(path: Path) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        if cli.main(["train", str(path), "--label", "ground", "-o", str(path.with_name("bundle"))]):
            raise RuntimeError("training failed")


def measure(work: Callable[[Path], object], path: Path) -> tuple[float, float]:
    """Processor seconds, and the peak resident megabytes of the whole process."""
    start = time.process_time()
    work(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.process_time() - start, peak / 1e6


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    works: dict[str, Callable[[Path], object]] = {
        "`pandas.read_csv`": pd.read_csv,
        "edgepc's reader": read_table,
        "`edgepc train`, reading included": train,
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh,
    ):
        path = Path(folder) / "table.csv"
        fresh.apply(simulate, (path,))
        results = {name: fresh.apply(measure, (work, path)) for name, work in works.items()}
    peer_seconds, peer_megabytes = results["`pandas.read_csv`"]
    table = [
        {
            "work": name,
            "time": f"{seconds:.1f} s",
            "times pandas'": f"{seconds / peer_seconds:.1f}",
            "peak memory": f"{megabytes:,.0f} MB",
            "times its memory": f"{megabytes / peer_megabytes:.1f}",
        }
        for name, (seconds, megabytes) in results.items()
    ]
    print(markdown(table))


if __name__ == "__main__":
    main()
