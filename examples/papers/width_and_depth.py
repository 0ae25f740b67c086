"""The thesis's first experiment: what repetitions and depth do to a network for each class."""

from __future__ import annotations

from examples.papers.common import Run, panels
from examples.papers.networks import columns, draw, image_sets, score, trained


def main() -> None:
    run = Run.from_arguments("width_and_depth", __doc__)
    # Each sweep lists (depth, repetitions).
    widths, fixed = ((2, 4, 8, 16, 32, 64), 20) if run.full else ((2, 4, 8), 2)
    sweeps = {
        "wider": [(3, width) for width in widths],
        "deeper": [(depth, fixed) for depth in range(1, 6)],
        "both": list(zip(range(1, 5), (2, 8, 16, 32) if run.full else (2, 4, 8), strict=False)),
    }
    sets = image_sets(run, ["fashion"], rows=2000)
    figure, grid = panels(2, len(sweeps))
    table = []
    for name, (train, test) in sets.items():
        sizes = sorted({size for sweep in sweeps.values() for size in sweep})
        scores = {size: score(trained(train, depth=size[0], repetitions=size[1]), test) for size in sizes}
        table += [{"data": name, "depth": d, "repetitions": r, **columns(scores[d, r])} for d, r in sizes]
        for pair, (title, sweep) in zip(zip(*grid, strict=True), sweeps.items(), strict=True):
            along = "repetitions" if title == "wider" else "depth"
            x = [repetitions if title == "wider" else depth for depth, repetitions in sweep]
            draw(pair, x, [scores[size] for size in sweep], name, along)
            pair[0].set_title(title)
    run.report(table)
    run.save(figure)


if __name__ == "__main__":
    main()
