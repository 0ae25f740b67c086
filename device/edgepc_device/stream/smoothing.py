"""Time as evidence: the ground seldom changes between one row and the next."""

from __future__ import annotations

from edgepc_device.model.model import Model
from edgepc_device.model.notes.smoothing import Smoothing


class ClassFilter:
    """The forward pass of a hidden Markov model. It works on lists, which beat numpy at this size."""

    def __init__(self, smoothing: Smoothing) -> None:
        self._change = smoothing.change
        self._weight = smoothing.weight
        self._model: Model | None = None
        self._classes: object = None
        self._prior: list[float] = []
        self._belief: list[float] = []

    def update(self, model: Model, proba: list[float], follows: bool) -> list[float]:
        """The probabilities given this row and those before it. A row that `follows` none starts afresh."""
        if model is not self._model:
            follows = follows and model.classes.words == self._classes
            self._model = model
            self._classes = model.classes.words
            self._prior = model.class_prior.tolist()
        if follows:
            change = self._change
            stay = 1 - change
            weight = self._weight
            joint = [
                (stay * believed + change * prior) * (own / prior) ** weight
                for believed, prior, own in zip(self._belief, self._prior, proba, strict=True)
            ]
            total = sum(joint)
            proba = [share / total for share in joint]
        self._belief = proba
        return proba
