"""What every layer with parameters can do, and the layer of sums.

Flows are the one learning primitive. A layer turns them into counts, and counts give both EM's next
parameters and the gradient of the log-likelihood. Rows are the last axis of every tensor.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

# In nats. A smaller weight could leave a unit with nothing but the terms that a pass neglects.
_WEIGHT_RANGE = 20


@dataclass(frozen=True)
class Smoothing:
    """The priors of the initialisers and of EM."""

    edges: float = 1.0  # pseudo-rows of a sum unit, shared between its edges
    outcomes: float = 0.1  # pseudo-rows of a discrete leaf, for each outcome
    spread: float = 0.3  # the variance that a Gaussian leaf expects, worth one row
    floor: float = 1e-3  # the least variance


def add_rows(total: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """total[index] += rows, in a fixed order. On CUDA, `index_add_` would round differently in each run."""
    if total.is_cuda:
        return total.index_put_((index,), rows, accumulate=True)
    return total.index_add_(0, index, rows)


class Layer(ABC):
    shape: tuple[int, ...]  # of `parameters`
    count_shape: tuple[int, ...]
    parameters: Tensor  # unconstrained; a view of the network's

    @abstractmethod
    def refresh(self) -> None:
        """Derive what a pass needs from `parameters`."""

    @abstractmethod
    def randomise(self, uniform: Tensor) -> None:
        """Set every parameter from a draw of U(0, 1)."""

    @abstractmethod
    def maximise(self, counts: Tensor) -> None:
        """Set the parameters that maximise the counts' log-likelihood plus the log-prior."""

    @abstractmethod
    def gradient(self, counts: Tensor, out: Tensor) -> None:
        """The gradient of the counts' log-likelihood."""

    @abstractmethod
    def statistics(self, counts: Tensor) -> Tensor:
        """Float64 counts that have the flow of `counts`, or one row, and give exactly the parameters."""


class Sums(Layer):
    """Weights, with shape (blocks, units, edges)."""

    def __init__(self, blocks: int, units: int, edges: int, smoothing: Smoothing) -> None:
        self.shape = self.count_shape = blocks, units, edges
        self.strength = smoothing.edges / edges

    def refresh(self) -> None:
        self.parameters.clamp_(min=self.parameters.amax(-1, keepdim=True) - _WEIGHT_RANGE)
        self.weights = self.parameters.softmax(-1)

    def randomise(self, uniform: Tensor) -> None:
        self.parameters.copy_(uniform.log())

    def maximise(self, counts: Tensor) -> None:
        self.parameters.copy_((counts + self.strength).log_())

    def gradient(self, counts: Tensor, out: Tensor) -> None:
        torch.addcmul(counts, self.weights, counts.sum(-1, keepdim=True), value=-1, out=out)

    def statistics(self, counts: Tensor) -> Tensor:
        """These include the pseudo-counts."""
        return (counts + self.strength).sum(-1, keepdim=True) * self.parameters.double().softmax(-1)
