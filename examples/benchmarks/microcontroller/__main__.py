"""Measure the C export. It needs gcc, gcc-arm-none-eabi, qemu-system-arm and emlearn.

python -m examples.benchmarks.microcontroller --data DIR
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from examples.benchmarks.microcontroller import host
from examples.benchmarks.shift_sets import SETS, read_episodes

PARTS = ("contest", *SETS, "fleet", "long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--episodes", type=int, help="use only the first ones of each set")
    parser.add_argument("--updates", type=int, default=10_000_000, help="in the long stream")
    arguments = parser.parse_args()
    for part in arguments.parts:
        episodes = read_episodes(arguments.data, part if part in SETS else "terrain")[: arguments.episodes]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if part == "contest":
                from examples.benchmarks.microcontroller.contest import run_contest  # It needs emlearn.

                run_contest(episodes, folder)
            elif part == "fleet":
                host.compare_fleet(episodes, folder)
            elif part == "long":
                host.compare_long_stream(episodes[0], folder, arguments.updates)
            else:
                host.compare_on_set(part, episodes, folder)


if __name__ == "__main__":
    main()
