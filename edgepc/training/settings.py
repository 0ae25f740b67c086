"""The estimators' parameters, defined once for Python and for the command line."""

from __future__ import annotations

import logging
import numbers
from dataclasses import dataclass, field, fields
from pathlib import PurePath
from typing import Any

import numpy as np

_ACCEPTED: dict[type, Any] = {
    int: numbers.Integral,
    float: numbers.Real,
    bool: (bool, np.bool_),
    str: (str, PurePath),
}
_RAT_ONLY = {
    "init",
    "objective",
    "per_class",
    "depth",
    "repetitions",
    "batch_size",
    "learning_rate",
    "checkpoint",
}
_UNUSED = {
    "auto": {*_RAT_ONLY, "epochs"},
    "mixture": {*_RAT_ONLY, "epochs"},
    "learnspn": {*_RAT_ONLY, "units"},
    "rat": set(),
}

_log = logging.getLogger(__name__)


def _setting(
    default: Any,
    kind: type,
    text: str,
    *,
    choices: str = "",
    least: float | None = None,
    most: float | None = None,
) -> Any:
    rule = {"type": kind, "help": text, "choices": choices.split(), "least": least, "most": most}
    return field(default=default, metadata=rule)


@dataclass(kw_only=True, repr=False, eq=False)
class Settings:
    """None, or "auto", leaves a choice to the structure."""

    structure: str = _setting("auto", str, "the shape of the circuit", choices="auto mixture rat learnspn")
    leaves: str = _setting(
        "auto",
        str,
        "the leaves for numeric features; text always gets categorical leaves",
        choices="auto gaussian multivariate binomial bernoulli categorical",
    )
    init: str = _setting(
        "auto", str, "rat: the first parameters", choices="auto random leaf cluster einsum_cluster region"
    )
    objective: str = _setting("em", str, "rat: what training does", choices="em nll cross_entropy hybrid")
    per_class: bool = _setting(True, bool, "rat: one network for each class, instead of one for all")
    depth: int | None = _setting(None, int, "rat: how often the features are halved", least=1)
    repetitions: int | None = _setting(None, int, "rat: the random splits in each network", least=1)
    units: int | None = _setting(
        None, int, "mixture: the most components of a class; rat: the units of a block", least=1
    )
    epochs: int | None = _setting(
        None, int, "rat, learnspn: the most passes over the rows; 0 initialises only", least=0
    )
    batch_size: int | None = _setting(None, int, "rat: the rows in one step", least=1)
    learning_rate: float | None = _setting(None, float, "rat: the step of gradient descent", least=0, most=10)
    hybrid_weight: float = _setting(
        0.5, float, "rat: the share of cross-entropy in the hybrid objective", least=0, most=1
    )
    validation: float = _setting(
        0.1, float, "rat: the share of rows held out to stop early; 0 runs every epoch", least=0, most=0.5
    )
    reanchor: bool = _setting(False, bool, "fit the centroids of the rule centroid to the trained circuit")
    checkpoint: str | None = _setting(None, str, "rat: a file that lets an interrupted run resume")
    device: str = _setting("auto", str, "rat: where to train: auto, cpu, cuda or cuda:N")
    random_state: int | None = _setting(None, int, "a seed, which fixes the result", least=0)

    def _check_settings(self) -> None:
        for setting in fields(Settings):
            value, rule = getattr(self, setting.name), setting.metadata
            if value is None and setting.default is None:
                continue
            kind = _ACCEPTED[rule["type"]]
            if rule["choices"] and value not in rule["choices"]:
                raise ValueError(f"{setting.name} must be one of {', '.join(rule['choices'])}, not {value!r}")
            if not isinstance(value, kind):
                raise ValueError(f"{setting.name} must be of type {rule['type'].__name__}, not {value!r}")
            if rule["least"] is not None and not value >= rule["least"]:
                raise ValueError(f"{setting.name} must be at least {rule['least']}, not {value!r}")
            if value != setting.default and setting.name in _UNUSED[self.structure]:
                _log.warning(
                    '%s is ignored: it needs structure "rat", not "%s"', setting.name, self.structure
                )
            if rule["most"] is not None and not value <= rule["most"]:
                raise ValueError(f"{setting.name} must be at most {rule['most']}, not {value!r}")
