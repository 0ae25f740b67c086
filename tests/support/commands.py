"""Running `edgepc` in this process, on small simulated tables."""

import contextlib
import io
from typing import NamedTuple

import numpy as np
import pandas as pd

from edgepc.cli import main

GROUNDS = ("grass", "gravel", "paving")


class Result(NamedTuple):
    code: int
    out: str
    err: str


def attempt(*arguments):
    out = io.StringIO()
    err = io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    return Result(code, out.getvalue(), err.getvalue())


def edgepc(*arguments):
    result = attempt(*arguments)
    assert result.code == 0, result.err
    return result


def refusal(*arguments):
    result = attempt(*arguments)
    assert result.code in (1, 2) and not result.out
    return result.err


def garden(seed, rows=150, shift=0.0, grounds=GROUNDS):
    """Only `ax_mean` tells the grounds apart. A shift of 4 moves each of them onto the next."""
    generator = np.random.default_rng(seed)
    ground = generator.permutation(rows) % len(grounds)
    return pd.DataFrame(
        {
            "ax_mean": (4 * ground + shift + generator.normal(0, 0.5, rows)).round(3),
            "ax_std": (1 + shift + generator.normal(0, 0.2, rows)).round(3),
            "current": generator.normal(5, 1, rows).round(3),
            "tyre": generator.choice(["thin", "wide"], rows),
            "ground": np.array(grounds)[ground],
        }
    )


def save(frame, path):
    frame.to_csv(path, index=False)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
