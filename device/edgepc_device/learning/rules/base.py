"""What all rules share: a local branch that starts at the first update, and gains and loses classes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from edgepc_device.inference.engine import Engine
from edgepc_device.model.circuit import Arrays, Circuit, Floats
from edgepc_device.model.model import Branch, Model, Role
from edgepc_device.model.surgery import assemble, parts, single_class
from edgepc_device.model.vocabulary import Vocabulary

Labels = NDArray[np.intp]


class Rule(ABC):
    """Changes the local branch, whose roots are the model's classes in order.

    By default that branch is a working copy which takes the factory's place. The factory stays in the
    model with no weight, so that its accuracy can still be compared.
    """

    OPTIONS: ClassVar[frozenset[str]] = frozenset()  # the keyword arguments of `Runtime.load` that it takes

    def __init__(self, bundle: Model, saved: tuple[Model, Arrays] | None) -> None:
        """`saved` is a state's model and what `arrays` gave. Check those, and copy before changing them."""
        self.bundle = bundle
        self.started = saved is not None
        self.engine = Engine(copy_local(saved[0]) if saved else bundle)

    @abstractmethod
    def learn(self, rows: Floats, labels: Labels, worth: float) -> None:
        """Score and learn encoded rows, in order. If one is invalid, raise and learn none."""

    def arrays(self) -> Arrays:
        """Copies of what the rule keeps beside the model, for the state."""
        return {}

    def first_circuit(self) -> Circuit:
        """The local branch before it has learned anything, with statistics of its own."""
        return self.bundle.branches[-1].circuit.copy()

    def new_class(self, donor: Circuit) -> Circuit:
        """The circuit of a new class, given that of the class which explains its first row best."""
        return donor

    @property
    def circuit(self) -> Circuit:
        """The local branch's, once the rule has started."""
        return self.engine.model.branches[-1].circuit

    def start(self) -> None:
        """Called before the first row is learned."""
        self.started = True
        if self.bundle.local:
            self.install(self.first_circuit())
        else:
            self.rebuild(self.with_local(self.first_circuit()))

    def with_local(self, circuit: Circuit) -> Model:
        """The bundle's model, which has no local branch, with this one."""
        local = Branch(Role.LOCAL, circuit, np.arange(len(circuit.roots), dtype=np.int32))
        return replace(self.bundle, branches=(replace(self.bundle.factory, weight=0.0), local), trust=1.0)

    def add_class(self, classes: Vocabulary, row: Floats) -> None:
        """Make room for the last of `classes`, whose first row, a matrix of one, is about to be learned."""
        donor = single_class(self.circuit, int(self.engine.log_joint(row).argmax()))
        self.install(assemble(parts(self.circuit) + parts(self.new_class(donor))), classes)

    def check_reset(self, label: int) -> None:
        if self.circuit.width[self.circuit.below(self.circuit.roots[label])[-1]] > 1:
            raise ValueError("the classes of this model share their units, so only all of them can be reset")

    def reset_class(self, label: int) -> None:
        """Undo what was learned about a class. One that the bundle lacks is removed."""
        words = self.engine.model.classes.words
        kept = words if label < len(self.bundle.classes) else words[:label] + words[label + 1 :]
        self.install(self.without_learning(self.circuit, label), Vocabulary(kept))

    def without_learning(self, circuit: Circuit, label: int) -> Circuit:
        """A local circuit, with one class as it started."""
        place = circuit.root_blocks.index(circuit.below(circuit.roots[label])[-1])
        chosen = parts(circuit)
        chosen[place : place + 1] = parts(self.first_circuit())[place : place + 1]
        return assemble(chosen)

    def install(self, circuit: Circuit, classes: Vocabulary | None = None) -> None:
        """Replace the local circuit, and the classes if they changed. Added ones get the mean prior."""
        model = self.current()
        local = replace(
            model.branches[-1], circuit=circuit, classes=np.arange(len(circuit.roots), dtype=np.int32)
        )
        given = self.bundle.class_prior
        prior = np.concatenate([given, np.full(len(circuit.roots) - len(given), given.mean())])
        branches = (*model.branches[:-1], local)
        self.rebuild(
            replace(
                model, classes=classes or model.classes, class_prior=prior / prior.sum(), branches=branches
            )
        )

    def rebuild(self, model: Model) -> None:
        scores = self.engine.scores
        self.engine = Engine(model)
        self.engine.scores[:] = scores

    def current(self) -> Model:
        """The model as it is now. It shares its statistics with this rule: see `copy_local`."""
        return replace(self.engine.model, trust=self.engine.trust)

    def settled(self) -> Model:
        """The model once any rows that the rule still holds are learned. The rule itself stays as it is."""
        return self.current()


def copy_local(model: Model) -> Model:
    """A model whose local branch, if it has one, can learn without changing this one's."""
    if model.local is None:
        return model
    return replace(
        model, branches=(*model.branches[:-1], replace(model.local, circuit=model.local.circuit.copy()))
    )
