"""Samples from other programs' topics: a payload is one number, or JSON that holds several."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from edgepc_device.agent.messages import decode
from edgepc_device.agent.mqtt_config import Source
from edgepc_device.model.vocabulary import suggestion

log = logging.getLogger(__name__)

WORDS = {b"null": None, b"true": 1.0, b"false": 0.0}
KEYS_SEARCHED = 200  # for a hint about a path that leads nowhere


class Readings:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.by_topic: dict[str, list[Source]] = {}
        for source in sources:
            self.by_topic.setdefault(source.topic, []).append(source)
        self._reported: set[str] = set()  # signals that a payload has lacked

    def read(self, topic: str, payload: bytes) -> dict[str, Any]:
        """The samples in a message, by signal. None is missing."""
        sources = self.by_topic[topic]
        if not sources[0].path:
            return {sources[0].signal: _one_number(payload)}
        document = decode(payload)
        return {source.signal: self._find(source, document) for source in sources}

    def _find(self, source: Source, document: Any) -> Any:
        value = document
        for step in source.path:
            if value is None:
                return None
            if not _has(value, step):
                self._report(source, step, value)
                return None
            value = value[step]
        return value

    def _report(self, source: Source, step: str | int, holder: Any) -> None:
        if source.signal in self._reported:
            return
        self._reported.add(source.signal)
        keys = list(holder)[:KEYS_SEARCHED] if isinstance(holder, dict) else []
        log.warning(
            "the signal %r is missing from a message on %s, which has no %r on its path.%s "
            "Only the first such message is logged.",
            source.signal,
            source.topic,
            step,
            suggestion(str(step), keys),
        )


def _has(holder: Any, step: str | int) -> bool:
    if isinstance(step, int):
        return isinstance(holder, list) and step < len(holder)
    return isinstance(holder, dict) and step in holder


def _one_number(payload: bytes) -> float | None:
    text = payload.strip().lower()
    if text in WORDS:
        return WORDS[text]
    try:
        return float(text)
    except ValueError:
        advice = (
            ': for JSON, give the signal a "path" in mqtt.signals' if text.startswith((b"{", b"[")) else ""
        )
        raise ValueError(f"{payload[:60].decode(errors='replace')!r} is not one number{advice}") from None
