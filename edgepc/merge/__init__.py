"""Pooling what devices learned into the next bundle. `docs/guides/fleet.md` says what is counted, and how."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgepc.merge.pools import Mixture, Sums
from edgepc.progress import progress
from edgepc_device.learning.fleet.pooling import adds_up, class_names, ledger_entry, started
from edgepc_device.learning.rules.spread import spreads_of, with_spreads
from edgepc_device.learning.state import State
from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import MAX_CLASSES, Model
from edgepc_device.model.notes.ledger import LedgerEntry
from edgepc_device.model.vocabulary import Vocabulary, Word, spelling
from edgepc_device.storage.bundle import Bundle
from edgepc_device.storage.files import interpreting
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
    def age(self) -> tuple[int, int, bytes]:
        """Sorts a device's newest first. Resetting a class takes rows away without an update."""
        return -self.updates, sum(self.rows.values()), self.digest


@dataclass(frozen=True)
class Tally:
    """One class's part in a merge."""

    name: Word
    devices: int
    rows: int
    counted: float  # fewer than `rows` where the cap held


@dataclass(frozen=True, eq=False)
class Merged:
    model: Model
    devices: int
    classes: list[Tally]


def merge(bundle: Bundle, folders: Sequence[Path], cap: int | None = None) -> Merged:
    """A bundle's model with what its states learned, each counting for at most `cap` rows of a class."""
    if cap is not None and cap < 1:
        raise ValueError(f"the cap must be at least 1 row, not {cap}")
    model, snapshots = bundle.model, _newest_of_each_device(bundle, folders)
    rule, classes = _common_rule(snapshots), _joined_classes(model, snapshots)
    names = classes.words or ("",)
    devices = Counter(label for snapshot in snapshots for label in _labels(classes, list(snapshot.rows)))
    learner = started(model, rule)
    pool = Sums(learner.rule.circuit) if adds_up(rule) else Mixture(model, learner.rule.circuit, devices)
    absorbed, ledger = dict(model.absorbed), dict(model.notes.ledger)
    offered, counted, trust = np.zeros(len(names)), np.zeros(len(names)), 0.0
    spreads, mass = spreads_of(learner.rule.circuit), 0.0
    for snapshot, state in _read_again(bundle, snapshots):
        rows = np.array(state.class_rows, np.float64)
        labels = np.zeros(len(rows), np.intp)
        labels[rows > 0] = _labels(classes, list(snapshot.rows))
        with interpreting(snapshot.path):
            taken = rows * pool.add(state, labels, _shares(rows, cap))
        np.add.at(offered, labels, rows)
        np.add.at(counted, labels, taken)
        mass += taken.sum()
        for scope, spread in spreads_of(state.model.branches[-1].circuit).items():
            if rule == "flow" and scope in spreads and taken.any():  # a running mean over the rows
                spreads[scope] = spreads[scope] + (spread - spreads[scope]) * taken.sum() / mass
        trust += state.model.trust * taken.sum()
        total = Counter(ledger_entry(model, state.device).rows)
        total.update({spelling(names[labels[i]]): round(float(taken[i]), 3) for i in np.flatnonzero(rows)})
        absorbed[state.device] = state.updates
        ledger[state.device] = LedgerEntry(state.updates, dict(total))
    learner.rule.install(with_spreads(pool.circuit(), spreads) if rule == "flow" else pool.circuit(), classes)
    merged = replace(learner.adapted(), absorbed=absorbed, notes=replace(model.notes, ledger=ledger))
    if merged.local:
        merged = replace(merged, trust=min(trust / float(counted.sum()), 1.0))
    tallies = [Tally(name, devices[i], int(offered[i]), float(counted[i])) for i, name in enumerate(names)]
    return Merged(merged, len(snapshots), tallies)


def _shares(rows: Floats, cap: int | None) -> Floats:
    """How much each row of a class counts."""
    return np.ones(len(rows)) if cap is None else cap / np.maximum(rows, cap)


def _labels(classes: Vocabulary, names: list[Word]) -> list[int]:
    return [classes.find(name) or 0 for name in names] if classes else [0] * len(names)


def _read(bundle: Bundle, path: Path) -> tuple[Snapshot, State] | None:
    if not path.exists():
        raise ValueError(f"there is no state folder {path}")
    state = StateFolder(path, bundle).read()
    if state is None:
        if any(not entry.name.startswith(("saving", "state-")) for entry in path.iterdir()):
            raise ValueError(
                f"{path} is not a state: it has no state-*.safetensors. Name each device's own folder, "
                "as in states/*"
            )
        return None
    rows = {name: n for name, n in zip(class_names(state.model), state.class_rows, strict=True) if n > 0}
    digest = hashlib.sha256(state.model.branches[-1].circuit.stats.tobytes() + repr(rows).encode()).digest()
    return Snapshot(path, state.device, state.updates, state.rule, rows, digest), state


def _newest_of_each_device(bundle: Bundle, folders: Sequence[Path]) -> list[Snapshot]:
    """In the order of their ids, so that even the rounding does not depend on the order of the folders."""
    newest: dict[str, Snapshot] = {}
    for path in progress(folders, "reading states"):
        found = _read(bundle, path)
        if found is None:
            _log.warning(f"left out {path}: nothing has been saved there")
        elif (rival := newest.setdefault(found[0].device, found[0])) is not found[0]:
            kept, spare = sorted((rival, found[0]), key=lambda snapshot: snapshot.age)
            newest[kept.device] = kept
            _log.warning(f"left out {spare.path}: {_relation(spare, kept)}")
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


def _relation(spare: Snapshot, kept: Snapshot) -> str:
    if spare.age == kept.age:
        return f"it is the same state as {kept.path}"
    if spare.age[:2] == kept.age[:2]:
        return f"it has the device id of {kept.path}, but other rows. Never copy one state to two devices."
    return f"{kept.path} is a newer state of the same device"


def _read_again(bundle: Bundle, snapshots: list[Snapshot]) -> Iterator[tuple[Snapshot, State]]:
    for snapshot in progress(snapshots, "merging"):
        found = _read(bundle, snapshot.path)
        if found is None or found[0] != snapshot:
            raise ValueError(f"{snapshot.path} changed during the merge: merge a copy of it")
        yield found


def _common_rule(snapshots: list[Snapshot]) -> str:
    first = snapshots[0]
    for other in snapshots:
        if other.rule != first.rule and (adds_up(other.rule) or adds_up(first.rule)):
            raise ValueError(
                f"{first.path} learned by the rule {first.rule!r} and {other.path} by {other.rule!r}, "
                "which do not add up: merge the states of each rule on their own"
            )
    return first.rule


def _joined_classes(model: Model, snapshots: list[Snapshot]) -> Vocabulary:
    """The bundle's classes, then the added ones by name. The spelling with the most rows is kept."""
    if not model.classes:
        return model.classes
    spellings: Counter[Word] = Counter()
    for snapshot in snapshots:
        spellings.update(snapshot.rows)
    classes = model.classes
    for name in sorted(spellings, key=lambda name: (-spellings[name], spelling(name))):
        if classes.find(name) is None:
            if len(classes) == MAX_CLASSES:
                path = next(snapshot.path for snapshot in snapshots if name in snapshot.rows)
                raise ValueError(
                    f"the class {name!r:.60} of {path} would pass the limit of {MAX_CLASSES} classes: "
                    "reset mistyped classes on the devices, or merge fewer states"
                )
            classes = classes.with_word(name)
    known = len(model.classes)
    return Vocabulary([*classes.words[:known], *sorted(classes.words[known:], key=spelling)])
