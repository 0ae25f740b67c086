"""The tables and the figure of the shift benchmark."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from edgepc.report.drawing import GREEN, canvas
from examples.benchmarks.shift_sets import SETS
from examples.tables import markdown

CURVE = (0, 0.1, 0.3, 1)  # shares of the stream after which the test rows are scored
Results = dict[str, dict[str, dict[str, float]]]  # method -> set -> score

_COLOURS = (GREEN, "#d9772b", "#3b6fb6", "#a35fb0", "#b8a02e", "#c0504d", "#8a949e")


def report(results: Results, figure: Path) -> None:
    for results_of_set in (scores for by_set in results.values() for scores in by_set.values()):
        results_of_set["home change"] = results_of_set["adapted home"] - results_of_set["frozen home"]
    for score in (
        "frozen accuracy",
        "adapted accuracy",
        "home change",
        "10% wrong",
        "30% wrong",
        "30% missing",
    ):
        rows = []
        for method, by_set in results.items():
            values = {name: 100 * by_set[name][score] for name in SETS}
            values["mean"] = float(np.mean(list(values.values())))
            rows.append({f"{score}, %": method} | {name: f"{value:.1f}" for name, value in values.items()})
        print(markdown(rows))
    columns = [
        f"{stage} {score}" for score in ("log loss", "calibration error") for stage in ("frozen", "adapted")
    ]
    means = [
        {"mean over the sets": method}
        | {c: f"{np.mean([by_set[name][c] for name in SETS]):.3f}" for c in columns}
        for method, by_set in results.items()
    ]
    print(markdown(means))
    _draw(results, figure)


def _draw(results: Results, path: Path) -> None:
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
