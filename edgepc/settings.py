"""The estimators' parameters, defined once for Python and for the command line."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, field, fields
from typing import Any


def _setting(default: Any, kind: type, text: str, *, choices: str = "", least: float | None = None) -> Any:
    return field(
        default=default, metadata={"type": kind, "help": text, "choices": choices.split(), "least": least}
    )


@dataclass(kw_only=True, repr=False, eq=False)
class Settings:
    """None, or "auto", leaves a choice to the structure."""

    structure: str = _setting("auto", str, "the shape of the circuit", choices="auto mixture")
    leaves: str = _setting(
        "auto",
        str,
        "the leaves for numeric features; text always gets categorical leaves",
        choices="auto gaussian multivariate binomial bernoulli categorical",
    )
    units: int | None = _setting(None, int, "the most components that a class's mixture may have", least=1)
    random_state: int | None = _setting(None, int, "a seed, which fixes the result", least=0)

    def _check_settings(self) -> None:
        for setting in fields(Settings):
            value, rule = getattr(self, setting.name), setting.metadata
            if value is None and setting.default is None:
                continue
            kind = {int: numbers.Integral, float: numbers.Real}.get(rule["type"], rule["type"])
            if rule["choices"] and value not in rule["choices"]:
                raise ValueError(f"{setting.name} must be one of {', '.join(rule['choices'])}, not {value!r}")
            if not isinstance(value, kind):
                raise ValueError(f"{setting.name} must be of type {rule['type'].__name__}, not {value!r}")
            if rule["least"] is not None and not value >= rule["least"]:
                raise ValueError(f"{setting.name} must be at least {rule['least']}, not {value!r}")
