"""The way of every row and window: predict it, watch it, learn it if it is to be learned, remember it."""

from __future__ import annotations

import logging

from edgepc_device.model.circuit import Floats
from edgepc_device.model.vocabulary import Word
from edgepc_device.storage.learner import StoredLearner
from edgepc_device.stream.history import Entry, History
from edgepc_device.stream.novelty import Drift, Novelty
from edgepc_device.stream.results import Prediction
from edgepc_device.stream.saving import Saver
from edgepc_device.stream.settings import StreamSettings
from edgepc_device.stream.smoothing import ClassFilter
from edgepc_device.stream.teacher import Teacher
from edgepc_device.stream.watch import Watch

log = logging.getLogger(__name__)


class RowSteps:
    def __init__(
        self, learner: StoredLearner, history: History, saver: Saver, settings: StreamSettings
    ) -> None:
        model = learner.rule.bundle
        notes = model.notes
        self._learner = learner
        self._history = history
        self._saver = saver
        self._is_density = not model.classes
        self._novelty = Novelty(notes.novelty, settings.false_alarms) if notes.novelty else None
        self._filter = ClassFilter(notes.smoothing_or_usual) if settings.smooth and model.classes else None
        self._was_parked = False
        self.teacher = Teacher(learner, history, saver, self._novelty)
        self.drift = Drift()
        self.watch: Watch | None = None
        self.rows = 0
        if settings.watch:
            if self._novelty is None:
                raise ValueError("the bundle has no novelty threshold, which --watch needs: train it again")
            self.watch = Watch(learner, history, self.teacher, saver, self._novelty, settings.sure_errors)
        if self._novelty is None:
            log.warning("the bundle has no novelty threshold, so no row will be called novel")

    def take(self, entry: Entry, label: Word | None, explain: bool) -> Prediction:
        """The stream's next row."""
        self._saver.tick()  # Before the row, so that a save never falls between a message and its notes.
        entry.follows = self._history.continues(entry.start) and not self._was_parked
        prediction, unusual = self._predict_in_sequence(entry)
        prediction.id = entry.id
        if explain:
            prediction.surprising = self.surprising(entry.row)
        if label is not None or self._is_density:
            self._learn(entry, label, prediction)
        self._history.add(entry)
        if self.watch and label is not None:
            self.watch.labelled([entry])
        self.rows += 1
        self._was_parked = False
        prediction.drift = self.drift.observe(unusual)
        if prediction.drift:
            log.warning("drift %s", prediction.drift)
        return prediction

    def take_parked(self, entry: Entry, explain: bool) -> Prediction:
        """The next row of a parked robot. It is only predicted, and the rows after it start afresh."""
        self._saver.tick()
        prediction = self.predict_alone(entry.row, explain)
        prediction.id = entry.id
        prediction.parked = True
        if self.watch:
            self.watch.start_afresh()
            prediction.alarm = False
        self.rows += 1
        self._was_parked = True
        return prediction

    def predict_alone(self, row: Floats, explain: bool) -> Prediction:
        """A row outside the sequence. It is not smoothed, moves no gauge, and is never sure."""
        *proba, log_prob = self._learner.rule.engine.assess_row(row)
        novel = self._novelty is not None and self._novelty.judge(row, log_prob)[0]
        prediction = Prediction(None, {}, log_prob, novel)
        if not self._is_density:
            classes = self._learner.classes.words
            prediction.label = classes[proba.index(max(proba))]
            prediction.proba = dict(zip(classes, proba, strict=True))
        if self.watch:
            prediction.alarm = self.watch.alarm
            prediction.sure = None if self._is_density else False
        if explain:
            prediction.surprising = self.surprising(row)
        return prediction

    def surprising(self, row: Floats) -> list[str]:
        """The features that make a row novel."""
        found = self._novelty.explain(row, self._learner.rule.engine.log_prob) if self._novelty else []
        return [self._learner.schema.features[index].name for index in found]

    def _predict_in_sequence(self, entry: Entry) -> tuple[Prediction, bool]:
        """The prediction, and whether the row is unusual, which is what drift counts."""
        engine = self._learner.rule.engine
        watch = self.watch
        row = entry.row
        own = engine.assess_row(row)  # This comes first, since it refuses an invalid row.
        if watch:
            entry.row = watch.screen(row, own[-1], engine)
        screened = entry.row is not row
        if screened:
            own = engine.assess_row(entry.row)
        log_prob = own.pop()
        novel, unusual = self._novelty.judge(entry.row, log_prob) if self._novelty else (False, False)

        guess = answer = own.index(max(own))
        if self._is_density:
            prediction = Prediction(None, {}, log_prob, novel)
        else:
            proba = own
            if self._filter:
                proba = self._filter.update(engine.model, own, entry.follows)
                answer = proba.index(max(proba))
            classes = engine.model.classes.words
            prediction = Prediction(classes[answer], dict(zip(classes, proba, strict=True)), log_prob, novel)
        if watch:
            watch.judge(entry, prediction, guess, own[answer], screened, unusual)
        return prediction, unusual

    def _learn(self, entry: Entry, label: Word | None, prediction: Prediction) -> None:
        if self.teacher.frozen:
            prediction.frozen = True
        elif self.watch and self._is_density:
            self.watch.hold_back(entry, prediction.novel)
        else:
            prediction.new_class = self.teacher.learn_row(entry, label, prediction.novel)
