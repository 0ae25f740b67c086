"""The messages with an "op". Each operation is a function here, and an entry in `OPERATIONS`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from edgepc_device.agent import replies
from edgepc_device.agent.messages import Message, check_fields
from edgepc_device.frontends.values import show, word
from edgepc_device.stream.stream import Stream


class Operation(NamedTuple):
    run: Callable[[Stream, Message], Message]
    fields: tuple[str, ...] = ()  # that its message may have, beside "op" and "id"
    repeatable: bool = False  # whether running it a second time does no harm


def operate(stream: Stream, message: Message) -> Message:
    name = message["op"]
    if not isinstance(name, str) or name not in OPERATIONS:
        raise ValueError(f'"op" must be one of {", ".join(OPERATIONS)}, not {show(name)}')
    operation = OPERATIONS[name]
    check_fields(message, frozenset({"op", "id", *operation.fields}), f"the operation {name!r}")
    reply: Message = {"op": name}
    if (message_id := word(message.get("id"), '"id"')) is not None:
        reply["id"] = message_id
    return reply | operation.run(stream, message)


def _updates(stream: Stream) -> Message:
    return {"updates": stream.learner.updates}


def _save(stream: Stream, _message: Message) -> Message:
    try:
        stream.save()
    except OSError as error:  # The sender gets an error, and the agent goes on.
        raise ValueError(str(error)) from None
    reply = _updates(stream)
    if stream.saver.status().get("volatile"):
        reply["volatile"] = True
    return reply


def _status(stream: Stream, _message: Message) -> Message:
    return stream.status()


def _freeze(stream: Stream, _message: Message) -> Message:
    stream.freeze()
    return _updates(stream)


def _resume(stream: Stream, _message: Message) -> Message:
    stream.resume()
    return _updates(stream)


def _reset(stream: Stream, message: Message) -> Message:
    label = word(message.get("label"), '"label"')
    if label is None and "label" in message:
        raise ValueError('"label" is empty. To reset everything, leave it out.')
    stream.reset(label)
    return _updates(stream)


def _explain(stream: Stream, message: Message) -> Message:
    row_id = word(message.get("id"), '"id"')
    if row_id is None:
        raise ValueError("the operation 'explain' needs the \"id\" of a row")
    return {"surprising": stream.explain(row_id)}


def _undo(stream: Stream, _message: Message) -> Message:
    undone = stream.undo()
    return _updates(stream) | {"undone": replies.undone(undone) if undone else None}


def _questions(stream: Stream, message: Message) -> Message:
    count = message.get("count")
    questions = stream.questions() if count is None else stream.questions(count)
    return {"questions": [replies.question(question) for question in questions]}


def _signals(stream: Stream, _message: Message) -> Message:
    signals = stream.signals.stream.spec.signals if stream.signals else ()
    return {
        "signals": [signal.name for signal in signals],
        "gate": stream.gate.name if stream.gate else None,
        "infinite": [signal.name for signal in signals if signal.infinite],
    }


def _accept(stream: Stream, _message: Message) -> Message:
    return replies.taught(stream.accept())


def _consolidate(stream: Stream, _message: Message) -> Message:
    return replies.consolidated(stream.consolidate())


def _drop_guesses(stream: Stream, _message: Message) -> Message:
    stream.drop_guesses()
    return _updates(stream)


OPERATIONS = {
    "save": Operation(_save, repeatable=True),
    "status": Operation(_status, repeatable=True),
    "freeze": Operation(_freeze),
    "resume": Operation(_resume),
    "reset": Operation(_reset, ("label",)),
    "explain": Operation(_explain, repeatable=True),
    "questions": Operation(_questions, ("count",), repeatable=True),
    "signals": Operation(_signals, repeatable=True),
    "accept": Operation(_accept),
    "consolidate": Operation(_consolidate),
    "drop_guesses": Operation(_drop_guesses),
    "undo": Operation(_undo),
}
