"""The thesis's initialisers, and our `region`, before training and after each epoch."""

from __future__ import annotations

import numpy as np

from examples.papers.common import Run, panels
from examples.papers.networks import columns, draw, image_sets, initialised, score

INITS = ("random", "leaf", "cluster", "einsum_cluster", "region")


def main() -> None:
    run = Run.from_arguments("initialisers", __doc__)
    sets = image_sets(run, ["fashion", "svhn"], rows=2000)
    figure, grid = panels(len(sets), 2)
    table = []
    for pair, (name, (train, test)) in zip(grid, sets.items(), strict=True):
        for init in INITS:
            training = initialised(train, init=init)
            scores = [score(training, test) for _ in training.epochs()]
            for epoch in (0, 1, len(scores) - 1):
                table.append({"data": name, "init": init, "epochs": epoch, **columns(scores[epoch])})
            draw(pair, range(len(scores)), scores, init, "epochs")
        # Before training, `random` is far below the others, and would flatten them.
        for axes in pair:
            lines = [np.asarray(line.get_ydata(), float) for line in axes.lines]
            low = min(lines[0][1], *(line.min() for line in lines[1:]))
            high = max(map(max, lines))
            axes.set_ylim(low - (high - low) / 10, high + (high - low) / 10)
        pair[0].set_title(name)
    run.report(table)
    run.save(figure)


if __name__ == "__main__":
    main()
