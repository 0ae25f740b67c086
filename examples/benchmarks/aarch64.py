"""The agent on emulated aarch64, against the same agent here. This checks correctness, not speed.

It needs Debian's qemu-user-static, and the folder that aarch64_setup.sh fills. The first run compiles the
kernels under emulation, which takes many minutes.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import edgepc_device
from examples.benchmarks.agents import AGENT, as_lines, terrain_messages, train_terrain
from examples.tables import markdown

CPU = "cortex-a72"  # as in a Raspberry Pi 4
MODELS: dict[str, dict[str, Any]] = {"default": {}, "Einsum network": {"structure": "rat", "epochs": 1}}
TOLERANCE = 1e-3  # The kernels sum float32 values in the order that suits the processor.
Replies = list[dict[str, Any]]


def emulated_python(root: Path, package: Path) -> list[str]:
    variables = {
        "PYTHONHOME": root / "usr",
        "PYTHONPATH": f"{package}{os.pathsep}{root / 'wheels'}",
        "NUMBA_CACHE_DIR": root / "cache",
        "NUMBA_CPU_NAME": CPU,  # LLVM would read the host's /proc/cpuinfo
        "NUMBA_CPU_FEATURES": "",
    }
    emulator = ["qemu-aarch64-static", "-cpu", CPU, "-L", str(root), str(root / "usr/bin/python3.11")]
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *emulator]


def converse(agent: list[str], bundle: Path, state: Path, messages: Replies) -> Replies:
    command = [*agent, str(bundle), "--state", str(state)]
    output = subprocess.run(command, input=as_lines(messages), stdout=subprocess.PIPE, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def compare(case: str, here: Replies, there: Replies) -> dict[str, object]:
    pairs = list(zip(here, there, strict=True))
    proba = max(abs(a["proba"][name] - b["proba"][name]) for a, b in pairs for name in a["proba"])
    log_prob = max(abs(a["log_prob"] - b["log_prob"]) / max(1, abs(a["log_prob"])) for a, b in pairs)
    return {
        "case": case,
        "equal labels": f"{sum(a['label'] == b['label'] for a, b in pairs)} of {len(pairs)}",
        "largest difference in proba": f"{proba:.0e}",
        "in log_prob, relative": f"{log_prob:.0e}",
        "passed": max(proba, log_prob) < TOLERANCE,
    }


def check(name: str, arm: list[str], data: Path, folder: Path) -> list[dict[str, object]]:
    bundle = folder / "bundle"
    x86_state = folder / "x86"
    arm_state = folder / "arm"
    train_terrain(data, bundle, **MODELS[name])
    rng = np.random.default_rng(0)
    stream, test = (terrain_messages(data, part)[::4] for part in ("stream", "test"))
    for message in stream[::3] + test[::3]:
        message["x"] = {feature: value for feature, value in message["x"].items() if rng.random() > 0.3}
    queries = [{"x": message["x"]} for message in test]

    def both(messages: Replies) -> tuple[Replies, Replies]:
        return converse(AGENT, bundle, x86_state, messages), converse(arm, bundle, arm_state, messages)

    rows = [compare(f"{name}: the factory model", *both(queries))]
    converse(AGENT, bundle, x86_state, stream[::2])
    shutil.copytree(x86_state, arm_state, dirs_exist_ok=True)
    rows.append(compare(f"{name}: a state saved on x86, learning on", *both(queries + stream[1::2])))
    reopened = [converse(AGENT, bundle, state, queries) for state in (x86_state, arm_state)]
    return [*rows, compare(f"{name}: the aarch64 state, back on x86", *reopened)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--root", type=Path, required=True, help="the folder that aarch64_setup.sh filled")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        python = emulated_python(arguments.root.resolve(), Path(edgepc_device.__file__).parent.parent)
        subprocess.run([*python, "-c", "import platform; assert platform.machine() == 'aarch64'"], check=True)
        arm = [*python, *AGENT[1:]]
        rows = [row for name in MODELS for row in check(name, arm, arguments.data, Path(scratch, name))]
    print(markdown(rows))
    if not all(row["passed"] for row in rows):
        raise SystemExit("aarch64 and x86 disagree")


if __name__ == "__main__":
    main()
