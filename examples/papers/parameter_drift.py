"""How far training moves the parameters from the clustering that Online Adaptation routes by."""

from __future__ import annotations

import numpy as np

from edgepc_device.model.circuit import Circuit, Floats, Kind
from examples.papers.common import Run, panels
from examples.papers.networks import initialised, load

LAYERS = {"root": Kind.SUM, "second layer": Kind.EINSUM, "leaves": Kind.BINOMIAL}


def parameters(circuit: Circuit, kind: Kind) -> Floats:
    """The weights, or the leaves' means, of all blocks of one kind."""
    found = []
    for block in circuit.blocks():
        if block.kind == kind == Kind.BINOMIAL:
            found.append(block.stats[..., 1] / block.stats[..., 0])
        elif block.kind == kind:
            counts = block.stats.reshape(block.width, -1) + block.prior.strength
            found.append(counts / counts.sum(axis=1, keepdims=True))
    return np.concatenate([values.ravel() for values in found])


def drift(before: Floats, after: Floats) -> float:
    """The mean relative change, in percent."""
    return 100 * float(np.mean(np.abs(after - before) / before))


def main() -> None:
    run = Run.from_arguments("parameter_drift", __doc__)
    figure, (plots,) = panels(1, 2)
    table = []
    for axes, rows in zip(plots, (50_000 if run.full else 10_000, 1000), strict=True):
        data = load("mnist", run, rows)[0]
        training = initialised(data, init="einsum_cluster", depth=1)
        epochs = (training.circuit() for _ in training.epochs())
        history = [{layer: parameters(circuit, kind) for layer, kind in LAYERS.items()} for circuit in epochs]
        row: dict[str, object] = {"rows": f"{len(data.rows):,}"}
        for layer, first in history[0].items():
            changes = [drift(first, epoch[layer]) for epoch in history]
            axes.plot(changes, marker=".", label=layer)
            # Parameters that start near 0 dominate the mean, so the table also weighs each by its size.
            weighted = 100 * np.abs(history[-1][layer] - first).sum() / first.sum()
            row[f"{layer}, % (weighted)"] = f"{changes[-1]:,.0f} ({weighted:.0f})"
        axes.set(title=f"{len(data.rows):,} rows", xlabel="epochs", ylabel="mean relative change, %")
        axes.legend(fontsize="small")
        table.append(row)
    run.report(table)
    run.save(figure)


if __name__ == "__main__":
    main()
