"""How far to trust what the device has learned, and the running score that decides it."""

import math

from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import (
    ADAPTED_HITS,
    FACTORY_HITS,
    NO_ROOT,
    SCORED,
    Memory,
    last_branch,
)
from edgepc_device.inference.kernels.posterior import index_of_largest, posterior
from edgepc_device.inference.kernels.simd import Pointer

SCORE_WINDOW = 500  # rows: the running accuracies decay by 1 / SCORE_WINDOW a row
# The log-odds of trust move by this step when all branches are certain and right, and the factory wrong.
TRUST_STEP = 0.5
TRUST_LIMIT = 0.98
# An incomplete row moves trust only by a difference this large. Without the telling sensor both models
# guess, and an hour of that would otherwise wear away what complete rows have shown.
DECISIVE = 0.3


@inline
def is_blended(memory: Memory) -> bool:
    """Whether the answers need the factory's probabilities too."""
    return memory.branch_count > 1 and memory.trust < 1


@inline
def blend(memory: Memory, proba: Pointer) -> None:
    """Mix the factory's probabilities into those of all branches. Classes that it lacks keep their share."""
    factory = memory.branches[0]
    posterior(memory, factory.likelihoods, memory.factory_proba)
    known = 0.0
    for label in range(memory.classes):
        known += proba[label] if factory.roots[label] != NO_ROOT else 0.0
    trust = memory.trust
    for label in range(memory.classes):
        if factory.roots[label] != NO_ROOT:
            proba[label] = trust * proba[label] + (1 - trust) * known * memory.factory_proba[label]


@inner
def score_row(memory: Memory, label: int, worth: float) -> float:
    """Count whether the row just evaluated was classified correctly, and trust whoever did better.

    `worth` is how many rows this one counts for. Returns the worth with which to learn it, and leaves the
    answer for the row in `memory.proba`.
    """
    posterior(memory, memory.joint, memory.proba)
    unblended = memory.proba[label]
    blend(memory, memory.proba)

    scores = memory.scores
    kept = 1 - 1 / SCORE_WINDOW
    factory_hit = index_of_largest(memory.factory_proba, memory.classes) == label
    adapted_hit = index_of_largest(memory.proba, memory.classes) == label
    scores[SCORED] = kept * scores[SCORED] + 1
    scores[FACTORY_HITS] = kept * scores[FACTORY_HITS] + factory_hit
    scores[ADAPTED_HITS] = kept * scores[ADAPTED_HITS] + adapted_hit

    advantage = unblended - memory.factory_proba[label]
    telling = last_branch(memory).transform.missing == 0 or abs(advantage) > DECISIVE
    factory_knows_class = memory.branches[0].roots[label] != NO_ROOT
    if telling and memory.trust < 1 and factory_knows_class:
        raised = memory.trust * math.exp(TRUST_STEP * worth * advantage)
        memory.trust = min(max(raised / (raised + 1 - memory.trust), 1 - TRUST_LIMIT), TRUST_LIMIT)
    return worth


@inline
def is_review_due(memory: Memory) -> bool:
    """Whether the rule must look at the model before another row is learned."""
    return False
