"""Telling the user about categories that training never saw, which count as missing."""

from __future__ import annotations

import logging
from typing import Any

from edgepc_device.agent.messages import show
from edgepc_device.model.circuit import Family, Floats
from edgepc_device.model.schema import Schema
from edgepc_device.model.vocabulary import is_missing

log = logging.getLogger(__name__)


class UnknownCategories:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        # The features that have not been reported yet, each with the indices of its categories.
        self.watched = {
            index: frozenset(range(feature.size))
            for index, feature in enumerate(schema.features)
            if feature.family == Family.CATEGORY
        }

    def report(self, x: list[Any] | dict[str, Any], row: Floats) -> None:
        """Log each feature's first unknown value. `row` is `x`, encoded."""
        doubtful = [index for index, known in self.watched.items() if row.item(index) not in known]
        if not doubtful:
            return
        find = self._schema.names.find
        given = dict(enumerate(x)) if isinstance(x, list) else {find(name): v for name, v in x.items()}
        for index in doubtful:
            if not is_missing(value := given.get(index)) and str(value).strip():
                del self.watched[index]
                log.warning(
                    "feature %r: training never saw %s. Unknown values count as missing, "
                    "and only a feature's first is logged.",
                    self._schema.features[index].name,
                    show(value),
                )
