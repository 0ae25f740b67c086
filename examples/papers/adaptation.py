"""The thesis's Online Adaptation of Einsum networks, beside re-anchoring, the rule `flow` and a refit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgepc.training.fitting import TrainingSet
from edgepc_device.learning.learner import Learner
from edgepc_device.learning.reanchor import reanchored
from edgepc_device.model.model import Model
from examples.papers.common import Run, panels
from examples.papers.networks import Score, columns, draw, load, model_of, trained

STEPS = 5  # how often a stream is interrupted for scoring


class SetUp(NamedTuple):
    rows: int  # to train on
    streams: tuple[int, ...]  # the numbers of further rows at which the table reports
    init: str = "einsum_cluster"
    objective: str = "nll"
    data: str = "mnist"

    @property
    def network(self) -> str:
        algorithm = "Algorithm 6" if self.init == "cluster" else "Algorithm 7"
        return f"{self.data}, {algorithm}" + ("" if self.objective == "nll" else f", {self.objective}")

    def model(self, data: TrainingSet, rows: int) -> Model:
        first = data.subset(np.arange(rows))
        return model_of(trained(first, init=self.init, objective=self.objective), first)


def set_ups(full: bool) -> list[SetUp]:
    """The four on MNIST with Algorithm 7 always have their published size."""
    rows, stream = (45_000, 5000) if full else (5000, 1000)
    return [
        SetUp(1000, (1000,)),
        SetUp(2000, (1000,)),
        SetUp(45_000, (1000, 5000)),
        SetUp(rows, (stream,), init="cluster"),
        SetUp(rows, (1000,), objective="cross_entropy"),
        *([SetUp(rows, (stream,), data="fashion")] if full else []),
    ]


def score(learner: Learner, test: TrainingSet) -> Score:
    proba, _, log_prob = learner.rule.engine.assess(test.rows.astype(np.float64))
    return Score(float(log_prob.mean()), 100 * float(np.mean(proba.argmax(axis=1) == test.labels)))


def learners(model: Model, first: TrainingSet) -> Iterator[tuple[str, Learner]]:
    yield "centroid", Learner(model, "centroid")
    yield "re-anchored", Learner(reanchored(model, first.rows, first.labels), "centroid")
    yield "flow", Learner(model, "flow")


def compare(set_up: SetUp, train: TrainingSet, test: TrainingSet) -> dict[str, dict[int, Score]]:
    """Each method's scores, by the number of rows that it has adapted with."""
    model = set_up.model(train, set_up.rows)
    stops = sorted({stream * step // STEPS for stream in set_up.streams for step in range(STEPS + 1)})
    frozen = score(Learner(model), test)
    curves = {"left alone": dict.fromkeys(stops, frozen)}
    for method, learner in learners(model, train.subset(np.arange(set_up.rows))):
        curves[method] = {0: frozen}
        for stop in stops[1:]:
            batch = train.subset(set_up.rows + np.arange(learner.updates, stop))
            learner.learn(batch.rows.astype(np.float64), batch.labels)
            curves[method][stop] = score(learner, test)
    refits = {stream: Learner(set_up.model(train, set_up.rows + stream)) for stream in set_up.streams}
    return curves | {"refit": {stream: score(refit, test) for stream, refit in refits.items()}}


def main() -> None:
    run = Run.from_arguments("adaptation", __doc__)
    chosen = set_ups(run.full)
    figure, grid = panels(len(chosen), 2)
    tables: dict[str, list[dict[str, object]]] = {}
    for pair, set_up in zip(grid, chosen, strict=True):
        curves = compare(set_up, *load(set_up.data, run, set_up.rows + set_up.streams[-1]))
        for method, curve in curves.items():
            draw(pair, list(curve), list(curve.values()), method, "rows adapted with")
        pair[0].set_title(f"{set_up.rows:,} rows: {set_up.network}", fontsize="small")
        for stream in set_up.streams:
            cells = {method: columns(curve[stream]) for method, curve in curves.items()}
            for measure in cells["flow"]:
                tables.setdefault(measure, []).append(
                    {measure: set_up.network, "rows": f"{set_up.rows // 1000}k+{stream // 1000}k"}
                    | {method: both[measure] for method, both in cells.items()}
                )
    run.report(*tables.values())
    run.save(figure)


if __name__ == "__main__":
    main()
