"""The simulated table that most tests use."""

import numpy as np
import pandas as pd


def sensor_table(rows=300, shift=0.0, seed=0, classes=("grass", "gravel", "paving")):
    """Six correlated sensors, and a label for each row. `shift` moves each class in its own direction."""
    world = np.random.default_rng(7)
    rng = np.random.default_rng(seed)
    centres = world.normal(0, 2, (9, 6))
    moves = world.normal(0, 1, (9, 6))
    mixing = world.normal(0, 0.45, (6, 6))
    labels = rng.permutation(rows) % len(classes)
    values = centres[labels] + shift * moves[labels] + rng.normal(size=(rows, 6)) @ mixing
    return pd.DataFrame(values, columns=["ax", "ay", "az", "gyro", "current", "speed"]), np.array(classes)[
        labels
    ]
