"""The machine and the versions of the peers that the benchmarks run with."""

from __future__ import annotations

import argparse
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from examples.tables import markdown

LIBRARIES = {
    "numba": "numba",
    "ONNX Runtime": "onnxruntime",
    "River": "river",
    "scikit-learn": "scikit-learn",
}
CPU_INFO = Path("/proc/cpuinfo")


def processor() -> str:
    """Linux names the model of an x86 processor. Elsewhere, this is the architecture."""
    model = CPU_INFO.exists() and re.search(r"model name\s*: (.+)", CPU_INFO.read_text())
    return model[1] if model else platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="changes nothing; every benchmark takes it")
    parser.parse_args()
    machine = {"processor": processor(), "cores": os.cpu_count(), "Python": platform.python_version()}
    print(markdown([machine | {name: version(package) for name, package in LIBRARIES.items()}]))


if __name__ == "__main__":
    main()
