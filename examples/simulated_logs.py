"""Write simulated logs of a lawn mower, to try edgepc on.

python -m examples.simulated_logs mower_logs

factory/         a folder for each ground, with a CSV file for each sensor of each drive
new_garden.csv   another mower in a garden that the factory never saw. The column `ground` is the truth
new_garden.bag   the same drive as a ROS 1 bag. The topic /ground is the truth
next_day.csv     another drive in that garden, to test what was learned from the first
"""

from __future__ import annotations

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from examples.lawn_mower.garden import GRAVEL, LAWN, LONG_GRASS, NAMES, PAVING, make_garden
from examples.lawn_mower.physics import RATE, YEAR, Mowing, make_mower, mow
from examples.robot_formats import Topic, write_bag

GROUNDS = (LAWN, LONG_GRASS, GRAVEL, PAVING)
DRIVES = 4  # on each ground, each in another garden
DRIVE_SECONDS = 30
GARDEN_SECONDS = 300
BLADE_WEAR = 0.8  # in the new garden, from 0 for a new blade to 1
BAG_START = 1_780_000_000  # seconds since 1970: a morning in May
DELAY = 0.002  # seconds until the recorder gets a message

_WHEELS = "std_msgs/Header header\nfloat64 left_current\nfloat64 right_current\nfloat64 wheel_speed"
_BLADE = "std_msgs/Header header\nfloat64 blade_current"
_IMU_FIELDS = {
    "ax": "linear_acceleration.x",
    "ay": "linear_acceleration.y",
    "az": "linear_acceleration.z",
    "wx": "angular_velocity.x",
    "wy": "angular_velocity.y",
}


def ground_name(ground: int) -> str:
    return NAMES[ground].replace(" ", "_")


def write_factory(folder: Path, rng: np.random.Generator) -> None:
    """A test track has each ground as a strip of its own, so that a drive stays on one."""
    for drive in range(DRIVES):
        garden = make_garden(rng)
        strips = np.array(GROUNDS)[np.arange(len(garden.plan)) * len(GROUNDS) // len(garden.plan)]
        track = replace(garden, plan=np.broadcast_to(strips[:, None], garden.plan.shape))
        mowing = mow(track, make_mower(rng), YEAR[1 + drive % 3], rng.uniform(0, 0.2), rng)
        for ground in GROUNDS:
            start = int(np.median(np.flatnonzero(mowing.surface == ground))) // RATE
            (folder / ground_name(ground)).mkdir(parents=True, exist_ok=True)
            for sensor, log in mowing.logs.items():
                part = log[(log.index >= start) & (log.index < start + DRIVE_SECONDS)]
                part.index = pd.Index(np.round(part.index - start, 3), name="time")
                part.to_csv(folder / ground_name(ground) / f"{sensor}_{drive + 1}.csv", float_format="%.4f")


def new_garden(rng: np.random.Generator, day: np.random.Generator | None = None) -> Mowing:
    """A wet October, and a worn blade. `day` draws the weather and the noise, if `rng` should not."""
    garden = make_garden(rng)
    garden = replace(garden, plan=np.where(np.isin(garden.plan, GROUNDS), garden.plan, LAWN))
    mowing = mow(garden, make_mower(rng), YEAR[-1], BLADE_WEAR, day or rng)
    logs = {sensor: log[log.index < GARDEN_SECONDS] for sensor, log in mowing.logs.items()}
    return Mowing(logs, mowing.surface[: GARDEN_SECONDS * RATE])


def write_garden_table(path: Path, mowing: Mowing) -> None:
    """One file for all sensors. A slower sensor's cells are empty between its samples."""
    logs = [log.set_axis(np.round(log.index, 3)) for log in mowing.logs.values()]
    table = pd.concat(logs, axis=1, sort=True).rename_axis("time")
    table["ground"] = [ground_name(ground) for ground in mowing.surface]
    table.to_csv(path, float_format="%.4f")


def write_garden_bag(path: Path, mowing: Mowing) -> None:
    def topic(sensor: str, name: str, kind: str, definition: str | None = None) -> Topic:
        log = mowing.logs[sensor].rename(columns=_IMU_FIELDS)
        fields = {column: log[column] for column in log.columns}
        return Topic(name, kind, log.index + BAG_START, fields, DELAY, definition)

    changes = np.flatnonzero(np.diff(mowing.surface, prepend=-1))
    grounds = [ground_name(ground) for ground in mowing.surface[changes]]
    topics = [
        topic("imu", "/imu/data", "sensor_msgs/msg/Imu"),
        topic("wheels", "/wheels", "mower_msgs/msg/Wheels", _WHEELS),
        topic("blade", "/blade", "mower_msgs/msg/Blade", _BLADE),
        Topic("/ground", "std_msgs/msg/String", changes / RATE + BAG_START, {"data": grounds}),
    ]
    path.unlink(missing_ok=True)
    write_bag(path, topics)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to write them")
    folder = parser.parse_args(arguments).folder
    rng = np.random.default_rng(0)
    write_factory(folder / "factory", rng)
    same_garden = copy.deepcopy(rng)
    mowing = new_garden(rng)
    write_garden_table(folder / "new_garden.csv", mowing)
    write_garden_bag(folder / "new_garden.bag", mowing)
    write_garden_table(folder / "next_day.csv", new_garden(same_garden, day=rng))
    print(f"wrote simulated logs to {folder}: factory/, new_garden.csv, new_garden.bag and next_day.csv")


if __name__ == "__main__":
    main()
