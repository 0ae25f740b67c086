"""Choosing the states of a merge: one for each device. Only one is in memory at a time."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgepc.progress import progress
from edgepc_device.learning.fleet.pooling import class_names
from edgepc_device.learning.rules import rule_named
from edgepc_device.learning.state import State
from edgepc_device.model.vocabulary import Word
from edgepc_device.storage.bundle import Bundle
from edgepc_device.storage.state import StateFolder

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What is kept of a state between reading it to choose, and reading it to add."""

    path: Path
    device: str
    updates: int
    rule: str
    rows: dict[Word, int]  # of the classes that have any
    digest: bytes

    @property
    def age(self) -> tuple[int, int]:
        """Sorts a device's newest first. Resetting a class takes rows away without an update."""
        return -self.updates, sum(self.rows.values())


def newest_of_each_device(bundle: Bundle, folders: Sequence[Path]) -> list[Snapshot]:
    """In the order of their ids, so that even the rounding does not depend on the order of the folders."""
    newest: dict[str, Snapshot] = {}
    for path in progress(folders, "reading states"):
        state = _read(bundle, path)
        if state is None:
            _log.warning(f"left out {path}: nothing has been saved there")
            continue
        snapshot = _snapshot(path, state)
        if rival := newest.get(state.device):
            snapshot, spare = sorted((rival, snapshot), key=lambda each: (each.age, each.digest))
            _log.warning(f"left out {spare.path}: {_relation(spare, snapshot)}")
        newest[state.device] = snapshot
    useful = []
    for device, snapshot in sorted(newest.items()):
        if snapshot.rows and snapshot.updates > bundle.model.absorbed.get(device, 0):
            useful.append(snapshot)
        else:
            _log.warning(f"left out {snapshot.path}: it has no new rows")
    if not useful:
        raise ValueError(
            f"these states have learned nothing that {bundle.path} lacks, so nothing was written"
        )
    return useful


def read_again(bundle: Bundle, snapshots: list[Snapshot]) -> Iterator[tuple[Snapshot, State]]:
    for snapshot in progress(snapshots, "merging"):
        state = _read(bundle, snapshot.path)
        if state is None or _snapshot(snapshot.path, state) != snapshot:
            raise ValueError(f"{snapshot.path} changed during the merge: merge a copy of it")
        yield snapshot, state


def common_rule(snapshots: list[Snapshot]) -> str:
    """Rules that grow the structure go together, since their circuits are mixed and not added."""
    first = snapshots[0]
    for other in snapshots:
        adds = rule_named(first.rule).KEEPS_STRUCTURE or rule_named(other.rule).KEEPS_STRUCTURE
        if adds and other.rule != first.rule:
            raise ValueError(
                f"{first.path} learned by the rule {first.rule!r} and {other.path} by {other.rule!r}, "
                "which do not add up: merge the states of each rule on their own"
            )
    return first.rule


def _read(bundle: Bundle, path: Path) -> State | None:
    if not path.exists():
        raise ValueError(f"there is no state folder {path}")
    state = StateFolder(path, bundle).read()
    if state is None and any(not entry.name.startswith(("saving", "state-")) for entry in path.iterdir()):
        raise ValueError(
            f"{path} is not a state: it has no state-*.safetensors. Name each device's own folder, "
            "as in states/*"
        )
    return state


def _snapshot(path: Path, state: State) -> Snapshot:
    counts = zip(class_names(state.model), state.class_rows, strict=True)
    rows = {name: count for name, count in counts if count > 0}
    stats = state.model.branches[-1].circuit.stats
    digest = hashlib.sha256(stats.tobytes() + repr(rows).encode()).digest()
    return Snapshot(path, state.device, state.updates, state.rule, rows, digest)


def _relation(spare: Snapshot, kept: Snapshot) -> str:
    if spare.age != kept.age:
        return f"{kept.path} is a newer state of the same device"
    if spare.digest == kept.digest:
        return f"it is the same state as {kept.path}"
    return f"it has the device id of {kept.path}, but other rows. Never copy one state to two devices."
