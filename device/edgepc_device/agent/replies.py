"""A stream's results as replies. A field that says nothing is left out."""

from __future__ import annotations

from edgepc_device.agent.messages import Message
from edgepc_device.stream.results import NewClass, Prediction, Question, Taught, Undone


def prediction(result: Prediction) -> Message:
    reply: Message = {}
    if result.id is not None:
        reply["id"] = result.id
    if result.t is not None:
        reply["t"] = result.t
    if result.proba:
        reply["label"] = result.label
        reply["proba"] = result.proba
    reply["log_prob"] = result.log_prob
    reply["novel"] = result.novel
    if result.alarm is not None:
        reply["alarm"] = result.alarm
        if result.causes:
            reply["causes"] = result.causes
        if result.sure is not None:
            reply["sure"] = result.sure
        if result.stuck:
            reply["stuck"] = result.stuck
    if result.parked:
        reply["parked"] = True
    if result.surprising is not None:
        reply["surprising"] = result.surprising
    if result.frozen:
        reply["frozen"] = True
    if result.drift:
        reply["drift"] = result.drift
    if result.missing:
        reply["missing"] = result.missing
    if result.new_class:
        reply |= _new_class(result.new_class)
    return reply


def taught(result: Taught) -> Message:
    reply: Message = {"learned": result.learned}
    reply |= _span(result.start, result.end)
    if result.expired:
        reply["expired"] = True
    if result.frozen:
        reply["frozen"] = True
    if result.new_class:
        reply |= _new_class(result.new_class)
    return reply


def consolidated(result: Taught) -> Message:
    """It says "rows", since "learned" is what counts as updates."""
    reply = taught(result)
    return {"rows": reply.pop("learned")} | reply


def undone(result: Undone) -> Message:
    return {"label": result.label, "rows": result.rows} | _span(result.start, result.end)


def question(result: Question) -> Message:
    return {"id": result.id} | _span(result.start, result.end) | {"guess": result.guess}


def _span(start: float | None, end: float | None) -> Message:
    if start is None or end is None:
        return {}
    return {"from": round(start, 6), "to": round(end, 6)}


def _new_class(result: NewClass) -> Message:
    reply: Message = {"new_class": result.label}
    if result.similar is not None:
        reply["similar"] = result.similar
    return reply
