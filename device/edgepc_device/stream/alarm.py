"""The alarm's gauges: one for the surprise of the whole row, and one for each feature that training chose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edgepc_device.learning.labels import MAX_NEW_CLASSES
from edgepc_device.model.circuit import Floats, Ints
from edgepc_device.model.model import Model
from edgepc_device.model.notes.novelty import MEDIAN, NoveltyCalibration
from edgepc_device.model.notes.watch import WatchCalibration
from edgepc_device.model.notes.windows import WindowSpec
from edgepc_device.model.vocabulary import Word, spelling
from edgepc_device.stream.kernels import watch as kernels

MEMORY = 10  # rows that a gauge averages over. Fewer react sooner, and more see smaller faults.
# A feature's raised gauge is lowered below this level: after a fault, a machine seldom returns quite to where
# it was. That of the surprise waits until it is calm.
FEATURE_LOWERED_BELOW = 0.75

_KEPT_FIELDS = ["baseline", "lowest", "highest", "level", "raised"]  # of a feature's gauge, over a restart


def memory_for(windows: WindowSpec | None) -> int:
    """The rows that a gauge averages over. Overlapping windows count as one."""
    return MEMORY * (windows.overlap if windows else 1)


def class_keys(classes: Sequence[Word]) -> list[str]:
    """What the classes are called among the baselines."""
    return [spelling(label) for label in classes] or [""]


class Gauges:
    """The arrays that `kernels.judge` moves, and all that is done to them between rows."""

    def __init__(self, model: Model, novelty: NoveltyCalibration, calibration: WatchCalibration) -> None:
        self.memory = memory_for(model.notes.windows)
        self._calibration = calibration
        self._names = [feature.name for feature in model.schema.features]
        self._surprise = np.zeros(1, kernels.SURPRISE_GAUGE)
        self._features = np.zeros(len(self._names), kernels.FEATURE_GAUGE)
        self._baselines = np.zeros(len(model.class_prior) + MAX_NEW_CLASSES)
        self.arrays = (self._surprise, self._features, novelty.exceeded_by(MEDIAN), self._baselines)

        self._surprise["memory"] = self.memory
        self._surprise["tolerance"] = calibration.tolerance
        # A classifier must not get used to ground that nobody has named.
        self._surprise["follows"] = not model.classes
        self._surprise["lowest"] = calibration.baselines.get("", 0.0)
        self._surprise["lowered_below"] = kernels.CALM_BELOW
        self._features["lowered_below"] = FEATURE_LOWERED_BELOW
        self._features["usual"] = novelty.usual
        self.restore({}, model.classes.words)
        self.wandering = self._features["wanders"].astype(bool)

    def saved(self, classes: Sequence[Word]) -> dict[str, Any]:
        """What must outlast a restart, as JSON. It goes by names, so it still fits if the classes change."""
        kept = self._features[_KEPT_FIELDS].tolist()
        bands = self._calibration.bands
        return {
            "level": self._surprise["level"].item(),
            "raised": self._surprise["raised"].item(),
            "baselines": dict(zip(class_keys(classes), self._baselines.tolist(), strict=False)),
            "features": {
                name: list(own) for name, own in zip(self._names, kept, strict=True) if name in bands
            },
        }

    def restore(self, saved: Mapping[str, Any], classes: Sequence[Word]) -> None:
        """Return to what `saved` gave, or with an empty mapping to what training measured."""
        self._surprise["level"] = saved.get("level", 0.0)
        self._surprise["raised"] = saved.get("raised", False)
        baselines = self._calibration.baselines | saved.get("baselines", {})
        keys = class_keys(classes)
        self._baselines[:] = 0.0
        self._baselines[: len(keys)] = [baselines.get(key, 0.0) for key in keys]

        self._features["tolerance"] = np.inf
        for name, gauge in zip(self._names, self._features, strict=True):
            band = self._calibration.bands.get(name)
            if band is None:
                continue
            gauge["wanders"] = band.wanders
            gauge["tolerance"] = band.tolerance
            as_trained = [band.lowest, band.lowest, band.highest, 0.0, False]
            for field, value in zip(
                _KEPT_FIELDS, saved.get("features", {}).get(name, as_trained), strict=True
            ):
                gauge[field] = value
        self.start_run()

    def start_run(self) -> None:
        """After a pause, let the baselines settle anew. A raised gauge keeps its own."""
        self._features["seen"] = 0

    def lower(self, features: Ints | slice) -> None:
        """Forget what some features have lately done, because their sensor was broken."""
        self._features["level"][features] = 0.0
        self._features["raised"][features] = False

    @property
    def surprise_is_raised(self) -> bool:
        return bool(self._surprise["raised"].item())

    def raised_features(self) -> list[str]:
        """The features whose own gauge is raised, the highest first."""
        if not self._calibration.bands:
            return []
        raised = self._features["raised"].nonzero()[0].tolist()
        levels = self._features["level"].tolist()
        return [self._names[index] for index in sorted(raised, key=lambda index: -abs(levels[index]))]

    def move_baselines(self, rows: Floats, surprises: Floats, guesses: Ints) -> None:
        """Make some recent rows normal, with their surprises and their likeliest classes."""
        for gauge, values in zip(self._features, rows.T, strict=True):
            seen = values[~np.isnan(values)]
            if len(seen) and abs(gauge["level"]) > kernels.CALM_BELOW:
                gauge["baseline"] = np.median(seen)
                gauge["lowest"] = min(gauge["lowest"], gauge["baseline"])
                gauge["highest"] = max(gauge["highest"], gauge["baseline"])
        judged = ~np.isnan(surprises)
        for guess in np.unique(guesses[judged]):
            typical = np.median(surprises[judged & (guesses == guess)])
            self._baselines[guess] = max(self._baselines[guess], typical)

    def lower_all(self) -> None:
        """Forget what the recent rows have done to every gauge."""
        self.lower(slice(None))
        self._surprise["level"] = 0.0
        self._surprise["raised"] = False
