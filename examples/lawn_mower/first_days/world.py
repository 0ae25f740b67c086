"""What the mower meets: a garden that the factory never saw, and on the third day a stone."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from edgepc_device.model.circuit import Ints
from examples.lawn_mower.garden import BARK, Garden, Surface, make_garden, with_bark
from examples.lawn_mower.physics import RATE, YEAR, Mowing, make_mower, mow

MONTH = YEAR[-1]  # wet and cold, where the factory's drives were in early summer
WEAR = 0.3  # of the blade, as `mow` takes it
CHIPPED = 4.0  # the same, once a stone has taken a piece out of it
STONE_AT = 400  # seconds into the third day
DAY = 86_400  # seconds
# Hard, and far more uneven than anything that the factory drove over.
COBBLES = Surface("cobbles", 0.003, 0.005, 0.08, 20, 0.12, 0.04, 0.7, 0.0, 0.0, 0.0, slab=0.1)

Message = tuple[float, dict[str, float]]  # a time, and the values of one sensor


@dataclass(frozen=True, eq=False)
class Day:
    start: int  # on the mower's clock
    drive: Mowing

    @property
    def truth(self) -> Ints:
        """The surface in the middle of each second."""
        return self.drive.surface[RATE // 2 :: RATE]

    def samples(self) -> Iterator[Message]:
        """The messages of all sensors, in the order in which they come."""
        return heapq.merge(*map(self._messages, self.drive.logs.values()), key=lambda message: message[0])

    def _messages(self, log: pd.DataFrame) -> Iterator[Message]:
        names = list(log.columns)
        for time, values in zip(log.index.tolist(), log.to_numpy(), strict=True):
            yield self.start + time, dict(zip(names, values.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class World:
    garden: Garden
    days: list[Day]

    @property
    def names(self) -> list[str]:
        return [surface.name for surface in self.garden.surfaces]


def make_world(seed: int) -> World:
    rng = np.random.default_rng([seed, 2])
    garden = with_bark(make_garden(rng), rng)
    garden = replace(garden, surfaces=(*garden.surfaces[:BARK], COBBLES))  # where the bark would lie
    mower = make_mower(rng)

    def mowing(day: int, wear: float) -> Mowing:
        return mow(garden, mower, MONTH, wear, np.random.default_rng([seed, 3, day]))

    drives = [mowing(0, WEAR), mowing(1, WEAR), _joined(mowing(2, WEAR), mowing(2, CHIPPED), STONE_AT)]
    return World(garden, [Day(day * DAY, drive) for day, drive in enumerate(drives)])


def _joined(before: Mowing, after: Mowing, second: int) -> Mowing:
    logs = {}
    for sensor, log in before.logs.items():
        logs[sensor] = pd.concat([log[log.index < second], after.logs[sensor][log.index >= second]])
    return Mowing(logs, before.surface)
