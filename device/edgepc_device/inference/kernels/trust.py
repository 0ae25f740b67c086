"""How far to trust what the device has learned, and the running score that decides it."""

import math

from edgepc_device.inference.kernels import layout
from edgepc_device.inference.kernels.jit import inline, inner
from edgepc_device.inference.kernels.layout import Memory, Pointer
from edgepc_device.inference.kernels.posterior import index_of_largest, posterior
from edgepc_device.inference.kernels.simd import at, short_loops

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
    return memory.ints[layout.BRANCH_COUNT] > 1 and memory.doubles[layout.TRUST] < 1


@inner
def blend(memory: Memory, proba: Pointer) -> None:
    """Mix the factory's probabilities into those of all branches. Classes that it lacks keep their share."""
    short_loops()
    classes = memory.ints[layout.CLASSES]
    factory_roots = at(memory.ints, layout.branch_at(memory, 0)[layout.ROOTS])
    factory_proba = at(memory.doubles, memory.ints[layout.FACTORY_PROBA])
    posterior(memory, at(memory.doubles, memory.ints[layout.FACTORY]), factory_proba)
    known = 0.0
    for label in range(classes):
        known += proba[label] if factory_roots[label] >= 0 else 0.0
    trust = memory.doubles[layout.TRUST]
    for label in range(classes):
        if factory_roots[label] >= 0:
            proba[label] = trust * proba[label] + (1 - trust) * known * factory_proba[label]


@inner
def score_row(memory: Memory, label: int, worth: float) -> None:
    """Count whether the row just evaluated was classified correctly, and trust whoever did better.

    `worth` is how many rows this one counts for.
    """
    short_loops()
    classes = memory.ints[layout.CLASSES]
    proba = at(memory.doubles, memory.ints[layout.PROBA])
    factory_proba = at(memory.doubles, memory.ints[layout.FACTORY_PROBA])
    posterior(memory, at(memory.doubles, memory.ints[layout.JOINT]), proba)
    unblended = proba[label]
    blend(memory, proba)

    state = memory.doubles
    kept = 1 - 1 / SCORE_WINDOW
    factory_hit = index_of_largest(factory_proba, classes) == label
    adapted_hit = index_of_largest(proba, classes) == label
    state[layout.SCORED] = kept * state[layout.SCORED] + 1
    state[layout.FACTORY_HITS] = kept * state[layout.FACTORY_HITS] + factory_hit
    state[layout.ADAPTED_HITS] = kept * state[layout.ADAPTED_HITS] + adapted_hit

    local = layout.branch_at(memory, memory.ints[layout.BRANCH_COUNT] - 1)
    incomplete = memory.doubles[local[layout.SCALING] + layout.MISSING] > 0
    advantage = unblended - factory_proba[label]
    telling = not incomplete or abs(advantage) > DECISIVE
    factory_knows_class = memory.ints[layout.branch_at(memory, 0)[layout.ROOTS] + label] >= 0
    trust = state[layout.TRUST]
    if telling and trust < 1 and factory_knows_class:
        raised = trust * math.exp(TRUST_STEP * worth * advantage)
        state[layout.TRUST] = min(max(raised / (raised + 1 - trust), 1 - TRUST_LIMIT), TRUST_LIMIT)
