"""The classes of a merged bundle: the old bundle's, then those that devices added, as the user mends them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from edgepc.merge.states import Snapshot
from edgepc_device.learning.labels import MAX_LABEL_LENGTH
from edgepc_device.model.model import MAX_CLASSES, Model
from edgepc_device.model.vocabulary import Vocabulary, Word, spelling, suggestion

DROPPED = -1  # in place of a class


class JoinedClasses:
    """Says which class of the merged bundle each of a device's classes goes to."""

    def __init__(
        self,
        model: Model,
        snapshots: list[Snapshot],
        drop: Sequence[str] = (),
        rename: Sequence[tuple[str, str]] = (),
    ) -> None:
        self._known = model.classes
        self._snapshots = snapshots
        self._rows: Counter[Word] = Counter()  # by name, as the devices spell it
        for snapshot in snapshots:
            self._rows.update(snapshot.rows)
        self._mended: dict[Word, str | None] = {}  # the new name, or None to drop the class
        for name in drop:
            self._mend(name, None)
        for name, new_name in rename:
            self._mend(name, new_name)
        self._check_new_names()
        self.classes = self._join() if self._known else self._known

    def label(self, name: Word) -> int:
        """Where a device's class that has rows goes, or DROPPED."""
        if not self.classes:
            return 0
        new_name = self._mended.get(name, name)
        label = None if new_name is None else self.classes.find(new_name)
        return DROPPED if label is None else label

    def is_mended(self, name: Word) -> bool:
        return name in self._mended

    def _mend(self, name: str, new_name: str | None) -> None:
        if not self._known:
            raise ValueError("this is a density model, which has no classes to drop or rename")
        if self._known.find(name) is not None:
            raise ValueError(
                f"the class {name!r:.60} is in the bundle already: only a class that devices added can be "
                "dropped or renamed"
            )
        added = [word for word in self._rows if self._known.find(word) is None]
        spellings = [word for word in added if _same(word, name)]
        if not spellings:
            nearest = suggestion(name, map(str, added))
            raise ValueError(f"no device has added a class {name!r:.60}.{nearest}")
        if any(word in self._mended for word in spellings):
            raise ValueError(f"the class {name!r:.60} is dropped or renamed twice: name it once")
        self._mended.update(dict.fromkeys(spellings, new_name))

    def _check_new_names(self) -> None:
        for name, new_name in self._mended.items():
            if new_name is None:
                continue
            if not 0 < len(new_name.strip()) <= MAX_LABEL_LENGTH:
                raise ValueError(f"the new name of {name!r:.60} must have 1 to {MAX_LABEL_LENGTH} characters")
            if any(_same(other, new_name) and to != new_name for other, to in self._mended.items()):
                raise ValueError(
                    f"{name!r:.60} cannot become {new_name!r:.60}, which is itself dropped or renamed: "
                    "give each class its final name"
                )

    def _join(self) -> Vocabulary:
        """The bundle's classes, then the added ones by name. The spelling with the most rows is kept."""
        rows: Counter[Word] = Counter()
        for name, count in self._rows.items():
            if (new_name := self._mended.get(name, name)) is not None:
                rows[new_name] += count
        classes = self._known
        for name in sorted(rows, key=lambda name: (-rows[name], spelling(name))):
            if classes.find(name) is None:
                self._check_room(classes, name)
                classes = classes.with_word(name)
        added = sorted(classes.words[len(self._known) :], key=spelling)
        return Vocabulary([*self._known.words, *added])

    def _check_room(self, classes: Vocabulary, name: Word) -> None:
        if len(classes) < MAX_CLASSES:
            return
        owners = (each.path for each in self._snapshots if name in each.rows)
        raise ValueError(
            f"the class {name!r:.60} of {next(owners, '--rename')} would pass the limit of {MAX_CLASSES} "
            "classes: leave mistyped classes out with --drop, or merge fewer states"
        )


def _same(one: Word, other: Word) -> bool:
    return spelling(one).casefold() == spelling(other).casefold()
