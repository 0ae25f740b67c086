"""A simulated robot's bags, with all that the rules on time and order cover, and a bundle trained on them."""

import functools
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from examples.robot_formats import Topic, write_bag
from support.commands import edgepc

START = 1_780_000_000
HOP = 0.5
SECONDS = 8
SHAKING = {"grass": 1.0, "gravel": 1.1}  # so alike that the probabilities are not all 0 and 1


def drive(path, kind, ground, seed, glitches=False):
    rng = np.random.default_rng(seed)

    def signal(times, level):
        return rng.normal(level, SHAKING[ground], len(times))

    fast, medium, slow = (START + np.arange(SECONDS * rate) / rate for rate in (100, 20, 2))
    imu = {"linear_acceleration.z": signal(fast, 9.8), "angular_velocity.x": signal(fast, 0)}
    if glitches:
        imu["angular_velocity.x"][[130, 260, 390]] = np.inf, np.nan, 1e300
    currents = [
        rng.normal(2, 1, 1 if glitches and index == 5 else 2).astype("f4") for index in range(len(slow))
    ]
    topics = [
        Topic("/imu", "sensor_msgs/msg/Imu", fast, imu, delay=0.001),
        # These come late, so some of them count in the next window.
        Topic(
            "/twist", "geometry_msgs/msg/TwistStamped", medium, {"twist.linear.x": signal(medium, 1)}, 0.075
        ),
        # These have no stamp.
        Topic("/currents", "std_msgs/msg/Float32MultiArray", slow + 0.2, {"data": currents}),
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_bag(path, topics, kind)


@functools.cache
def trained(root):
    folder = Path(tempfile.mkdtemp(dir=root))
    for seed, ground in enumerate([*SHAKING] * 2):
        drive(folder / "logs" / ground / f"{seed}.bag", "ros1", ground, seed)
    windows = ["--window", 1, "--hop", HOP]
    edgepc("train", "--logs", folder / "logs", "--label-from", "folder", *windows, "-o", folder / "bundle")
    return folder / "bundle"


def predicted(bundle, bag, *flags):
    return pd.read_csv(io.StringIO(edgepc("predict", bundle, "--logs", bag, *flags).out))


def assert_same(predictions, expected):
    """The node's predictions are those of `edgepc predict`, which prints six digits."""
    assert len(expected) > 10
    np.testing.assert_allclose([one["t"] for one in predictions], expected["t"], rtol=0, atol=1e-3)
    np.testing.assert_allclose([one["log_prob"] for one in predictions], expected["log_prob"], rtol=1e-5)
    np.testing.assert_allclose([one["proba"]["grass"] for one in predictions], expected["p_grass"], atol=1e-5)
    assert [one["label"] for one in predictions] == expected["label"].tolist()
