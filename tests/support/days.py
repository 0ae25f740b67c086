"""A simulated day: the sensor table's rows in stays on one ground, as a robot meets them."""

import numpy as np

from support.sensors import sensor_table

GROUNDS = ("grass", "gravel", "paving")


def day(stays=12, rows=20, shift=0.0, seed=1, grounds=GROUNDS, noise=0.0):
    """The rows as an array, and their labels. The grounds take turns."""
    X, y = sensor_table(stays * rows * len(GROUNDS), shift, seed)
    pools = {ground: iter(X.to_numpy()[y == ground]) for ground in grounds}
    labels = np.repeat([grounds[stay % len(grounds)] for stay in range(stays)], rows)
    values = np.array([next(pools[label]) for label in labels])
    return values + np.random.default_rng(seed).normal(0, noise, values.shape), labels


def drive(stream, values, start=0):
    """Send rows a second apart, each with its time as its id. Returns the predictions."""
    return [stream.row(row, id=start + index, t=start + index) for index, row in enumerate(values)]


def accuracy(stream, values, labels):
    """Of each row on its own. The stream does not change."""
    return np.mean([stream.peek(row).label == label for row, label in zip(values, labels, strict=True)])


def probabilities(stream, values):
    return np.array([list(stream.peek(row).proba.values()) for row in values])
