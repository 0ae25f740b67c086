"""A stream's questions, and the stretch that one answer covers."""

from __future__ import annotations

from edgepc_device.learning.learner import Learner
from edgepc_device.stream.history import Entry, History
from edgepc_device.stream.questions import choose, typical_row
from edgepc_device.stream.results import Question
from edgepc_device.stream.stretches import Stretches

MOST_QUESTIONS = 100
# A stretch of n rows is worth n to this power of independent ones.
WORTH_POWER = 0.85


class Asker:
    def __init__(self, learner: Learner, history: History) -> None:
        self._learner = learner
        self._history = history
        self._fresh_share = learner.rule.bundle.notes.fresh_share
        self._stretches: Stretches | None = None
        self._cut_at = 0  # the rows that the history had been given when it was last cut

    def questions(self, count: int) -> list[Question]:
        if type(count) is not int or not 1 <= count <= MOST_QUESTIONS:
            raise ValueError(f'"count" must be a whole number from 1 to {MOST_QUESTIONS}, not {count!r:.60}')
        classes = self._learner.classes.words
        if not classes:
            raise ValueError("this bundle is a density model, which has no classes to ask about")
        if not self._history.entries:
            return []
        stretches = self.stretches()
        proba = self._learner.rule.engine.without_batches().proba(stretches.rows)
        guesses = stretches.sums(proba).argmax(axis=1)
        questions = []
        for stretch in choose(stretches, proba, count):
            subject = stretches.entries[typical_row(stretches, stretch)]
            members = stretches.members(stretch)
            for entry in members:
                entry.asked = True
            subject.stretch = members
            row_id = self._history.id_of(subject)
            questions.append(Question(row_id, members[0].start, members[-1].end, classes[guesses[stretch]]))
        return questions

    def stretch_around(self, entry: Entry) -> list[Entry]:
        """The rows that look like the same ground. For a question, they are those that it was about."""
        return entry.stretch or self.stretches().around(entry)

    def worth(self, rows: int) -> float:
        """What each row of a stretch counts for."""
        independent = max(rows * self._fresh_share, 1.0)
        return float(independent**WORTH_POWER / rows)

    def stretches(self) -> Stretches:
        """The history, which must not be empty, cut up."""
        if self._stretches is None or self._cut_at != self._history.added:
            self._stretches = None  # Let the old ones go first.
            self._stretches = Stretches.of(self._history, self._learner.rule)
            self._cut_at = self._history.added
        return self._stretches
