"""Does the work that each line of its input names, and prints the processor seconds that it took.

It runs as a script on either revision's packages, so it uses only what the first release offered.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from edgepc import CircuitClassifier
from edgepc_device import Runtime

ROWS = 1000
AGENT_ROWS = 10_000  # Another process's time is known only to a hundredth of a second.
SETTINGS: dict[str, dict[str, Any]] = {
    "mixture": {},
    "learnspn": {"structure": "learnspn"},
    "rat": {"structure": "rat", "init": "region", "depth": 2, "repetitions": 4, "units": 8, "epochs": 1},
}


def seconds_of(work: Callable[[], object]) -> float:
    begun = time.process_time()
    work()
    return time.process_time() - begun


class Work:
    """Each public method returns the seconds of one call, row or training run."""

    def __init__(self, data: Path, folder: Path) -> None:
        self._folder = folder
        self._tables = {}
        for part in ("train", "stream", "test"):
            table = pd.read_csv(data / "terrain_csv" / f"{part}.csv")
            labels = table.pop("terrain").tolist()
            self._tables[part] = (np.ascontiguousarray(table, np.float64), labels)
        self._rows = self._tables["test"][0][:ROWS]
        self._adapted = cache(self._adapt)
        self._agent = cache(self._start_agent)

    def _fit(self, structure: str) -> CircuitClassifier:
        return CircuitClassifier(random_state=0, **SETTINGS[structure]).fit(*self._tables["train"])

    def _bundle(self, structure: str) -> Path:
        bundle = self._folder / structure
        if not bundle.exists():
            self._fit(structure).export(bundle)
        return bundle

    def _adapt(self, structure: str) -> Runtime:
        runtime = Runtime.load(self._bundle(structure))
        runtime.update(*self._tables["stream"])
        return runtime

    def _start_agent(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "edgepc_device.agent", str(self._bundle("mixture"))]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def train(self, structure: str) -> float:
        return seconds_of(partial(self._fit, structure))

    def row(self, structure: str) -> float:
        predict = self._adapted(structure).predict_proba
        rows = list(self._rows[:, None])
        return seconds_of(lambda: [predict(row) for row in rows]) / len(rows)

    def batch(self, structure: str) -> float:
        return seconds_of(partial(self._adapted(structure).predict_proba, self._rows))

    def learn(self, structure: str, rule: str) -> float:
        """The whole stream, row by row and from a fresh bundle, so that a rule's rare, slow steps count."""
        runtime = Runtime.load(self._bundle(structure), rule=rule)
        rows, labels = self._tables["stream"]
        calls = [(row[None], [label]) for row, label in zip(rows, labels, strict=True)]

        def learn_all() -> None:
            for row, label in calls:
                runtime.update(row, label)

        return seconds_of(learn_all) / len(calls)

    def agent(self, keys: str) -> float:
        """`keys` is "x" to predict, or "x,label" to learn too."""
        agent = self._agent()
        assert agent.stdin and agent.stdout
        rows, labels = self._tables["stream"]
        lines = []
        for index in np.arange(AGENT_ROWS) % len(rows):
            message = {"x": rows[index].tolist(), "label": labels[index]}
            lines.append(json.dumps({key: message[key] for key in keys.split(",")}) + "\n")
        process = psutil.Process(agent.pid)
        before = process.cpu_times()
        sender = threading.Thread(target=_send, args=(agent.stdin, "".join(lines).encode()))
        sender.start()
        for _ in lines:
            reply = agent.stdout.readline()
            if b"proba" not in reply:
                raise SystemExit(f"the agent replied {reply!r}")
        sender.join()
        after = process.cpu_times()
        return (after.user + after.system - before.user - before.system) / AGENT_ROWS


def _send(pipe: Any, content: bytes) -> None:
    pipe.write(content)
    pipe.flush()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        work = Work(Path(sys.argv[1]), Path(folder))
        for line in sys.stdin:
            method, *arguments = line.split()
            print(getattr(work, method)(*arguments), flush=True)


if __name__ == "__main__":
    main()
