"""The thesis's second experiment: one network or one for each class, trained by nll or cross-entropy."""

from __future__ import annotations

import itertools

from examples.papers.common import Run, panels
from examples.papers.networks import columns, draw, image_sets, score, trained

CLASSES = 10


def main() -> None:
    run = Run.from_arguments("objectives", __doc__)
    depths = range(1, 6 if run.full else 3)
    sets = image_sets(run, ["fashion", "svhn"], rows=1000)
    figure, grid = panels(len(sets), 2)
    table = []
    for pair, (name, (train, test)) in zip(grid, sets.items(), strict=True):
        for per_class, objective in itertools.product((True, False), ("nll", "cross_entropy")):
            network = "per class" if per_class else "standard"
            scores = []
            for depth in depths:
                repetitions = 2 * depth * (1 if per_class else CLASSES)
                training = trained(
                    train, per_class=per_class, objective=objective, depth=depth, repetitions=repetitions
                )
                scores.append(score(training, test))
                size = {"depth": depth, "repetitions": repetitions}
                table.append(
                    {"data": name, "network": network, "objective": objective, **size, **columns(scores[-1])}
                )
            draw(pair, depths, scores, f"{network}, {objective}", "depth")
        pair[0].set_title(name)
    run.report(table)
    run.save(figure)


if __name__ == "__main__":
    main()
