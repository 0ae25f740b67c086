"""The prior of a class that the factory did not know.

Such a class may be the only one that has seen today's ground, and would then claim its neighbours' rows
too. So it starts with a small prior, and grows up as it learns.
"""

from __future__ import annotations

import numpy as np

from edgepc_device.model.circuit import Floats
from edgepc_device.model.model import Model

# Until it has learned so many rows, a class has this share of the mean prior of the factory's classes.
STAGE_ENDS = np.array([30.0, 100.0, np.inf])
STAGE_SHARES = np.array([1 / 3, 2 / 3, 1.0])


def class_prior(bundle: Model, taught: Floats) -> tuple[Floats, Floats]:
    """Each class's prior, and the number of rows at which that next grows. None falls below the bundle's."""
    stages = np.searchsorted(STAGE_ENDS, taught, "right")
    grown = bundle.class_prior[bundle.factory.classes].mean()
    prior = grown * STAGE_SHARES[stages]
    prior[bundle.factory.classes] = 0
    given = len(bundle.class_prior)
    prior[:given] = np.maximum(prior[:given], bundle.class_prior)
    growth_due = np.where(prior < grown * (1 - 1e-9), STAGE_ENDS[stages], np.inf)  # less the rounding
    growth_due[bundle.factory.classes] = np.inf
    return prior / prior.sum(), growth_due
