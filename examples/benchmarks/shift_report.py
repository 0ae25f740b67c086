"""The tables and the figure of the shift benchmark."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from edgepc.report.drawing import GREEN, canvas
from examples.benchmarks.shift_sets import SETS

CURVE = (0, 0.1, 0.3, 1)  # shares of the stream after which the test rows are scored
Scores = dict[str, float]
Results = dict[str, dict[str, Scores]]  # by method, then by set
Row = dict[str, str]

_MISHAPS = {
    "10% of labels wrong": "10% wrong",
    "30% wrong": "30% wrong",
    "30% of values missing": "30% missing",
}
_COLOURS = (GREEN, "#d9772b", "#3b6fb6", "#a35fb0", "#b8a02e", "#c0504d", "#8a949e")


def tables(results: Results) -> list[list[Row]]:
    """In the order in which docs/benchmarks.md shows them."""
    return [_accuracy(results), _mishaps_by_set(results), _mishaps_by_method(results), _calibration(results)]


def _accuracy(results: Results) -> list[Row]:
    rows = []
    for method, by_set in results.items():
        means = _means(by_set)
        row = {"accuracy after learning, %": method}
        row |= {name: _percent(scores["adapted accuracy"]) for name, scores in by_set.items()}
        row["mean"] = _percent(means["adapted accuracy"])
        row["mean before learning"] = _percent(means["frozen accuracy"])
        rows.append(row)
    return rows


def _mishaps_by_set(results: Results) -> list[Row]:
    """edgepc on each set. The best peer may be another one in each cell."""
    rows = []
    for name, own in results["edgepc"].items():
        peers = {method: by_set[name] for method, by_set in results.items() if method != "edgepc"}
        row = {"edgepc (and the best peer), %": name}
        for heading, score in {"before learning": "frozen accuracy", **_MISHAPS}.items():
            best = max(peers, key=lambda method: peers[method][score])
            row[heading] = f"{_percent(own[score])} ({_percent(peers[best][score])}, {best})"
        row["edgepc at home"] = _home_change(own)
        rows.append(row)
    return rows


def _mishaps_by_method(results: Results) -> list[Row]:
    rows = []
    for method, by_set in results.items():
        means = _means(by_set)
        accuracies = {heading: _percent(means[score]) for heading, score in _MISHAPS.items()}
        rows.append({"mean of the sets, %": method, **accuracies, "at home": _home_change(means)})
    return rows


def _calibration(results: Results) -> list[Row]:
    rows = []
    for method, by_set in results.items():
        means = _means(by_set)
        row = {"mean of the sets": method}
        for score in ("log loss", "calibration error"):
            row[f"{score} before learning"] = f"{means[f'frozen {score}']:.3f}"
            row[f"{score} after"] = f"{means[f'adapted {score}']:.3f}"
        rows.append(row)
    return rows


def _means(by_set: dict[str, Scores]) -> Scores:
    means = pd.DataFrame(by_set.values()).mean()
    return {str(score): mean for score, mean in means.items()}


def _home_change(scores: Scores) -> str:
    return f"{100 * (scores['adapted home'] - scores['frozen home']):+.1f}"


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def draw(results: Results, path: Path) -> None:
    scores = ["frozen accuracy", *(f"accuracy at {share}" for share in CURVE[1:-1]), "adapted accuracy"]
    with canvas(12, 3.3) as figure:
        for axes, name in zip(figure.subplots(1, len(SETS)), SETS, strict=True):
            for (method, by_set), colour in zip(results.items(), _COLOURS, strict=False):
                ours = method == "edgepc"
                labels = np.array(CURVE) * by_set[name]["labels"]
                accuracy = [100 * by_set[name][s] for s in scores]
                axes.plot(
                    labels,
                    accuracy,
                    "o-",
                    color=colour,
                    lw=1 + 1.6 * ours,
                    ms=3,
                    zorder=2 + ours,
                    label=method,
                )
            axes.set(title=name, xlabel="labelled rows learned")
            axes.grid()
        figure.axes[0].set_ylabel("test accuracy, %")
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(results)
        )
        figure.savefig(path, dpi=100)
