"""The estimators' parameters, defined once for Python and for the command line."""

from __future__ import annotations

import logging
import numbers
import re
from dataclasses import Field, dataclass, field, fields
from pathlib import PurePath
from typing import Any

import numpy as np

_ACCEPTED: dict[type, Any] = {
    int: numbers.Integral,
    float: numbers.Real,
    bool: (bool, np.bool_),
    str: (str, PurePath),
}
_RAT = ("rat",)
_BYTES_IN = {None: 1, "k": 2**10, "m": 2**20}
_LARGEST_SEED = 2**31 - 1

_log = logging.getLogger(__name__)


def _setting(
    default: Any,
    kind: type,
    text: str,
    *,
    choices: str = "",
    least: float | None = None,
    most: float | None = None,
    structures: tuple[str, ...] = (),
) -> Any:
    """A field with its rule. `structures` are those that use it, if not all do."""
    rule = {
        "type": kind,
        "help": text,
        "choices": choices.split(),
        "least": least,
        "most": most,
        "structures": structures,
    }
    return field(default=default, metadata=rule)


@dataclass(kw_only=True, repr=False, eq=False)
class Settings:
    """None, or "auto", leaves a choice to the structure. `CircuitClassifier` describes each setting."""

    structure: str = _setting("auto", str, "the shape of the circuit", choices="auto mixture rat learnspn")
    leaves: str = _setting(
        "auto",
        str,
        "the leaves for numeric features; text always gets categorical leaves",
        choices="auto gaussian multivariate binomial bernoulli categorical",
    )
    init: str = _setting(
        "auto",
        str,
        "rat: the first parameters",
        choices="auto random leaf cluster einsum_cluster region",
        structures=_RAT,
    )
    objective: str = _setting(
        "em", str, "rat: what training does", choices="em nll cross_entropy hybrid", structures=_RAT
    )
    per_class: bool = _setting(
        True, bool, "rat: one network for each class, instead of one for all", structures=_RAT
    )
    depth: int | None = _setting(
        None, int, "rat: how often the features are halved", least=1, structures=_RAT
    )
    repetitions: int | None = _setting(
        None, int, "rat: the random splits in each network", least=1, structures=_RAT
    )
    units: int | None = _setting(
        None,
        int,
        "mixture: the most components of a class; rat: the units of a block",
        least=1,
        structures=("mixture", "rat"),
    )
    epochs: int | None = _setting(
        None,
        int,
        "rat, learnspn: the most passes over the rows; 0 initialises only",
        least=0,
        structures=("rat", "learnspn"),
    )
    batch_size: int | None = _setting(None, int, "rat: the rows in one step", least=1, structures=_RAT)
    learning_rate: float | None = _setting(
        None, float, "rat: the step of gradient descent", least=0, most=10, structures=_RAT
    )
    hybrid_weight: float = _setting(
        0.5,
        float,
        "rat: the share of cross-entropy in the hybrid objective",
        least=0,
        most=1,
        structures=_RAT,
    )
    validation: float = _setting(
        0.1,
        float,
        "rat: the share of rows held out to stop early; 0 runs every epoch",
        least=0,
        most=0.5,
        structures=_RAT,
    )
    reanchor: bool = _setting(False, bool, "fit the centroids of the rule centroid to the trained circuit")
    checkpoint: str | None = _setting(
        None, str, "rat: a file that lets an interrupted run resume", structures=_RAT
    )
    device: str = _setting("auto", str, "rat: where to train: auto, cpu, cuda or cuda:N")
    ram: int | str | None = _setting(
        None, str, "the RAM of a microcontroller that the model must fit, learning included, such as 32k"
    )
    random_state: int | None = _setting(None, int, "a seed, which fixes the result", least=0)

    def _check_settings(self) -> None:
        """Raise `ValueError` at a setting that no structure could take."""
        for setting in fields(Settings):
            value = getattr(self, setting.name)
            is_unset = value is None and setting.default is None
            if setting.name == "ram" and not is_unset:
                in_bytes(value)
            elif not is_unset:
                _check(setting, value)
        check_device(str(self.device))


def in_bytes(ram: object) -> int:
    """A size that is written as 32768, "32k", "32 KB" or "0.5M"."""
    size = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?(?:([km])i?)?b?", str(ram).strip().lower())
    if not size:
        raise ValueError(f"ram must be a number of bytes, or a size such as 32k or 1M, not {ram!r:.60}")
    return int(float(size[1]) * _BYTES_IN[size[2]])


def check_device(name: str) -> None:
    """Raise `ValueError` unless this could be a device. Whether there is one takes torch to know."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")


def settled(given: Settings) -> Settings:
    """A checked copy for one training, with a named structure, and a seed in place of a generator."""
    settings = Settings(**{setting.name: getattr(given, setting.name) for setting in fields(Settings)})
    generator: object = given.random_state
    if isinstance(generator, np.random.RandomState):
        settings.random_state = generator.randint(_LARGEST_SEED)
    elif isinstance(generator, np.random.Generator):
        settings.random_state = int(generator.integers(_LARGEST_SEED))
    settings._check_settings()
    if settings.structure == "auto":
        settings.structure = "mixture"
    for setting in fields(Settings):
        users = setting.metadata["structures"]
        if users and settings.structure not in users and getattr(settings, setting.name) != setting.default:
            needed = " or ".join(f'"{name}"' for name in users)
            _log.warning(f'{setting.name} is ignored: it needs structure {needed}, not "{given.structure}"')
    return settings


def _check(setting: Field[Any], value: Any) -> None:
    name = setting.name
    rule = setting.metadata
    if rule["choices"] and value not in rule["choices"]:
        raise ValueError(f"{name} must be one of {', '.join(rule['choices'])}, not {value!r}")
    if not isinstance(value, _ACCEPTED[rule["type"]]):
        raise ValueError(f"{name} must be of type {rule['type'].__name__}, not {value!r}")
    if rule["least"] is not None and not value >= rule["least"]:
        raise ValueError(f"{name} must be at least {rule['least']}, not {value!r}")
    if rule["most"] is not None and not value <= rule["most"]:
        raise ValueError(f"{name} must be at most {rule['most']}, not {value!r}")
