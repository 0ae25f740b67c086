"""Complete half-hidden MNIST digits with an Einsum network, and draw the result."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from edgepc import CircuitClassifier
from edgepc_device.model.circuit import Floats
from examples.datasets import load_images
from examples.tables import markdown

SIDE = 28


def hide_halves(images: Floats) -> Floats:
    """Hide the top of the first image, the left of the next, then the bottom, the right, and so on."""
    top = np.indices((SIDE, SIDE))[0] < SIDE // 2
    halves = np.array([np.rot90(top, turns).ravel() for turns in range(4)])
    return np.where(halves[np.arange(len(images)) % 4], np.nan, images)


def picture(strips: dict[str, Floats]) -> Figure:
    figure = Figure(figsize=(10, 0.6 * len(strips)), layout="constrained")
    colours = colormaps["gray_r"].with_extremes(bad="lightsteelblue")
    for axes, (name, images) in zip(figure.subplots(len(strips)), strips.items(), strict=True):
        spaced = np.pad(images.reshape(-1, SIDE, SIDE), [(0, 0), (0, 0), (2, 2)])
        axes.imshow(np.hstack(list(spaced)), cmap=colours, vmin=0, vmax=255)
        axes.set(xticks=[], yticks=[], frame_on=False)
        axes.set_ylabel(name, rotation=0, ha="right", va="center")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.complete_digits", description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of data sets (default: download from OpenML)")
    parser.add_argument("--out", type=Path, default=Path("out"), help="default: %(default)s")
    arguments = parser.parse_args()
    mnist = load_images("mnist", arguments.data)

    model = CircuitClassifier(structure="rat", depth=1, units=32, epochs=3, random_state=0)
    model.fit(mnist.x_train[:10_000], mnist.y_train[:10_000])
    truth = mnist.x_test[:1000].astype(np.float64)
    labels = mnist.y_test[:1000]
    given = hide_halves(truth)
    filled = {
        "complete(X)": model.complete(given),
        "impute(X)": model.impute(given),
        "impute(X, y)": model.impute(given, labels),
        "sample(X=X)": model.sample(X=given, random_state=0),
    }

    hidden = np.isnan(given)
    guesses = {"each pixel's mean": mnist.x_train.mean(axis=0), **filled}
    errors = {name: float(np.sqrt(np.mean((guess - truth)[hidden] ** 2))) for name, guess in guesses.items()}
    print(markdown([{"hidden pixels from": name, "RMS error": error} for name, error in errors.items()]))
    arguments.out.mkdir(parents=True, exist_ok=True)
    strips = {"digit": truth, "X": given, **filled}
    picture({name: images[:16] for name, images in strips.items()}).savefig(
        arguments.out / "digits.png", dpi=80
    )
    print(f"wrote {arguments.out / 'digits.png'}")


if __name__ == "__main__":
    main()
