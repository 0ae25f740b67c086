"""Carrying a state folder over to a new bundle. `learning/fleet/carry.py` decides what it then holds."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgepc_device.learning.fleet.carry import Move
from edgepc_device.learning.learner import Learner
from edgepc_device.learning.state import State
from edgepc_device.model.circuit import Ints
from edgepc_device.storage.bundle import Bundle, read_bundle
from edgepc_device.storage.state import StateFolder


def carry_over(
    old_bundle: Path,
    old_state: Path,
    new_bundle: Path,
    new_state: Path,
    *,
    sent: Path | None = None,
    rule: str | None = None,
) -> str:
    """Write a state for the new bundle that holds what the old state learned, and say what was done.

    `sent` is the copy of the old state that was merged into the new bundle. `rule` is the new state's,
    by default the old one's. The old bundle and state are only read.
    """
    old, new = read_bundle(old_bundle), read_bundle(new_bundle)
    places = _feature_places(old, new)
    if new_state.exists() and any(new_state.iterdir()):
        raise ValueError(f"{new_state} is not empty: carry the state over to a new folder")
    if old_state.resolve() in new_state.resolve().parents:
        raise ValueError(f"{new_state} is inside the old state: choose a folder beside it")
    state = _read_stopped(old_state, old)
    if state is None:
        return f"nothing was ever saved in {old_state}, so there is nothing to carry over"
    move = Move(old.model, state, new.model, rule or state.rule)
    merged = None if sent is None else _read_sent(sent, old, state, new)
    result = move.result(places, merged) if state.updates else Learner(new.model, move.rule).snapshot()
    result.model.validate()
    StateFolder(new_state, new).write(replace(result, device=state.device, notes=state.notes))
    ending = f"wrote {new_state}. To roll back, run {old_bundle} with {old_state} again."
    return "\n".join([*move.report, ending])


def _feature_places(old: Bundle, new: Bundle) -> Ints:
    """Where the new bundle has each of the old one's features."""
    before, after = old.model.schema.features, {f: i for i, f in enumerate(new.model.schema.features)}
    seconds = [windows and windows.seconds for windows in (old.model.notes.windows, new.model.notes.windows)]
    if differing := sorted(feature.name for feature in set(before) ^ set(after)):
        problem = f"the feature {differing[0]!r}"
    elif seconds[0] != seconds[1] and None not in seconds:
        problem = f"their windows, of {seconds[0]} and {seconds[1]} seconds"
    elif bool(old.model.classes) != bool(new.model.classes):
        problem = "kind: one is a classifier and one a density"
    else:
        return np.array([after[feature] for feature in before], np.int32)
    raise ValueError(
        f"{old.path} and {new.path} differ in {problem}, so nothing can be carried over: "
        "start the new bundle with a new state folder"
    )


def _read_stopped(path: Path, bundle: Bundle) -> State | None:
    """A state that no agent is still adding to."""
    if not path.is_dir():
        raise ValueError(f"there is no state folder {path}")
    folder = StateFolder(path, bundle)
    try:
        folder.lock()
    except ValueError:
        raise ValueError(f"{path} is in use: stop its agent, so that no row is left behind") from None
    try:
        return folder.read()
    finally:
        folder.unlock()


def _read_sent(path: Path, old: Bundle, state: State, new: Bundle) -> State:
    sent, absorbed = StateFolder(path, old).read(), new.model.absorbed.get(state.device, 0)
    if sent is None or sent.device != state.device:
        raise ValueError(f"{path} is not a state of this device: give the copy that was merged")
    if sent.updates != absorbed:
        raise ValueError(
            f"{path} has {sent.updates} updates, but {new.path} has absorbed {absorbed} of this device: "
            "give the copy that was merged, or none"
        )
    return sent
