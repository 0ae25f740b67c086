"""The story's predictions beside the truth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Ints
from edgepc_device.stream.results import Prediction
from examples.lawn_mower.first_days.story import Story
from examples.lawn_mower.first_days.world import STONE_AT, World
from examples.lawn_mower.garden import BARK
from examples.lawn_mower.physics import SECONDS

NO_ANSWER = -1  # for the last second of a day, whose window never closes
NEW_GROUND = BARK  # the cobbles have their place among the surfaces
BEFORE, AFTER, STONE = range(3)  # the days


@dataclass(frozen=True, eq=False)
class Outcome:
    world: World
    story: Story

    def answers(self, day: int) -> Ints:
        """The surface that the mower named in each second."""
        answers = np.full(SECONDS, NO_ANSWER)
        for second, prediction in self.story.days[day].items():
            answers[second] = self.world.names.index(str(prediction.label))
        return answers

    def flags(self, day: int, name: str) -> NDArray[np.bool_]:
        """For each second, whether its prediction was "novel", had an "alarm", or was "sure"."""
        flags = np.zeros(SECONDS, bool)
        for second, prediction in self.story.days[day].items():
            flags[second] = getattr(prediction, name)
        return flags

    def accuracy(self, day: int) -> float:
        answers = self.answers(day)
        return float((answers == self.world.days[day].truth)[answers != NO_ANSWER].mean())

    def share_on_new_ground(self, day: int, name: str, new: bool = True) -> float:
        """Of the seconds on the new ground, or else off it, the share that had a flag."""
        return float(self.flags(day, name)[(self.world.days[day].truth == NEW_GROUND) == new].mean())

    def fault_alarm(self) -> tuple[int, Prediction] | None:
        """The seconds from the stone to the first alarm after it, and that alarm."""
        for second, prediction in self.story.days[STONE].items():
            if second >= STONE_AT and prediction.alarm:
                return second + 1 - STONE_AT, prediction
        return None
