"""Accuracy from raw signals, five folds by run, and whether the agent's windows equal training's."""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedGroupKFold

from edgepc import CircuitClassifier
from edgepc.data.logs import WindowTable, read_logs
from edgepc.estimators import fitted_model
from edgepc_export import write_bundle
from examples.benchmarks.agents import AGENT, as_lines
from examples.tables import markdown

SECONDS = 1.7
SENSORS = ("imu", "pro")


def borealtc_windows(data: Path) -> WindowTable:
    """The runs, written as the logs that a user would have, and read as `edgepc train --logs` reads them."""
    arrays = dict(np.load(data / "borealtc_signals.npz"))
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for run, label in enumerate(arrays["class_names"][arrays["run_y"]]):
            for sensor in SENSORS:
                own = arrays[f"{sensor}_run"] == run
                log = pd.DataFrame(arrays[sensor][own], columns=arrays[f"{sensor}_names"])
                log.assign(time=arrays[f"{sensor}_t"][own]).to_parquet(Path(folder, f"{sensor}{run}.parquet"))
                lines.append({"run": run, "file": f"{sensor}{run}.parquet", "label": label})
        pd.DataFrame(lines).to_csv(Path(folder, "runs.csv"), index=False)
        return read_logs(Path(folder, "runs.csv"), SECONDS)


def accuracy(table: WindowTable, seed: int) -> dict[str, object]:
    X, y, groups = table.X, np.asarray(table.y), table.groups
    ours = forest = 0
    for train, test in StratifiedGroupKFold(5, shuffle=True, random_state=seed).split(X, y, groups):
        circuit = CircuitClassifier(random_state=0).fit(X.iloc[train], y[train], groups[train])
        ours += (circuit.predict(X.iloc[test]) == y[test]).sum()
        peer = RandomForestClassifier(random_state=0).fit(X.iloc[train], y[train])
        forest += (peer.predict(X.iloc[test]) == y[test]).sum()
    return {
        "seed of the folds": seed,
        "edgepc, %": 100 * ours / len(y),
        "random forest, %": 100 * forest / len(y),
    }


def parity(data: Path, folder: Path) -> dict[str, object]:
    """Stream each CSV run to a real agent, and compare its log p(x) with that of training's windows."""
    files = sorted((data / "terrain_logs").resolve().glob("*.csv"))
    runs = pd.DataFrame({"file": files, "run": [file.stem.rsplit("_", 2)[0] for file in files]})
    runs.assign(label=runs["run"]).to_csv(folder / "runs.csv", index=False)
    table = read_logs(folder / "runs.csv", SECONDS)
    classifier = CircuitClassifier(random_state=0).fit(table.X, table.y, table.groups)
    model = fitted_model(classifier)
    write_bundle(replace(model, notes=replace(model.notes, windows=table.spec)), folder / "bundle")
    messages = []
    for _, run in runs.groupby("run"):
        logs = [pd.read_csv(file) for file in run["file"]]
        samples = [
            {"t": line.pop("time"), "signals": line} for log in logs for line in log.to_dict("records")
        ]
        messages += sorted(samples, key=lambda sample: sample["t"])
    output = subprocess.check_output([*AGENT, str(folder / "bundle")], input=as_lines(messages))
    streamed = np.array([json.loads(line)["log_prob"] for line in output.splitlines()])
    batch = classifier.score_samples(read_logs(folder / "runs.csv", table.spec).X)
    difference = f"{np.abs(streamed - batch).max():.1e}"
    return {
        "windows streamed": len(streamed),
        "in training": len(batch),
        "largest difference in log p(x)": difference,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3, help="how many ways to deal the runs into folds")
    arguments = parser.parse_args()
    table = borealtc_windows(arguments.data)
    print(f"{len(table.X)} windows of {SECONDS} s, {table.X.shape[1]} features\n")
    rows = [accuracy(table, seed) for seed in range(arguments.seeds)]
    mean = {str(name): value for name, value in pd.DataFrame(rows).mean().items()}
    print(markdown([*rows, mean | {"seed of the folds": "mean"}]))
    with tempfile.TemporaryDirectory() as folder:
        print(markdown([parity(arguments.data, Path(folder))]))


if __name__ == "__main__":
    main()
