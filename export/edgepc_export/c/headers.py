"""The two generated headers: the sizes that users see, and the constants that the runtime works with."""

from __future__ import annotations

from collections.abc import Mapping

from edgepc_device.inference.kernels import flow, trust
from edgepc_device.learning.rules import flow as rule
from edgepc_device.learning.rules import spread
from edgepc_device.model.circuit import LARGEST_STANDARD, TINY, Kind
from edgepc_device.storage.slot import MAGIC, NAME_BYTES, SLOT_VERSION, fingerprint
from edgepc_export.c.budget import state_bytes, triangle_floats
from edgepc_export.c.literals import number
from edgepc_export.c.plan import Plan
from edgepc_export.c.signals import NO_SIGNALS
from edgepc_export.c.source import NOTICE

# One update's part of a pooling: so many multiply-adds, which are about 80,000 instructions,
POOLING_WORK = 20_000
# or more, if a pooling would otherwise take more updates than this.
MOST_POOLING_UPDATES = 16

Macros = Mapping[str, float]


def header(prefix: str, name: str, macros: Macros) -> str:
    guard = f"{prefix}_{name}_H".upper()
    lines = [f"#define {prefix.upper()}_{macro} {number(value)}" for macro, value in macros.items()]
    return "\n".join([NOTICE, f"#ifndef {guard}", f"#define {guard}", "", *lines, "", "#endif", ""])


def sizes(plan: Plan) -> Macros:
    slot = plan.slot
    return {
        "FEATURES": len(plan.model.schema),
        "CLASSES": slot.classes,
        "KNOWN_CLASSES": len(plan.model.class_prior),
        "NEW_CLASSES": slot.new_classes,
        "NAME_BYTES": NAME_BYTES,
        "RAM_BYTES": state_bytes(plan),
        "SLOT_BYTES": slot.dtype.itemsize,
        "LEARNS": plan.learns,
        "LEARNERS": slot.learners,
        "POOLS": len(slot.pools),
        "SPREAD_FLOATS": slot.spread_starts[-1],
        "RECORD_FLOATS": int(slot.record_starts[-1]),
        "PADDING_WORDS": slot.dtype["padding"].shape[0],
        "MOST_UNITS": plan.most_units,
        "LONGEST_VECTOR": plan.longest_vector,
        "TRIANGLE_FLOATS": triangle_floats(plan.largest_leaf),
        "BANDS": slot.bands,
        "HOLDS": len(plan.alarm.holds),
        **(plan.frames.sizes if plan.frames else NO_SIGNALS),
    }


def constants(plan: Plan, has_state: bool) -> Macros:
    smoothing = plan.model.notes.smoothing_or_usual
    return {
        **_model_constants(plan, has_state),
        **_learning_constants(),
        **_pooling_constants(plan),
        **plan.alarm.constants,
        **(plan.frames.constants if plan.frames else {}),
        "CHANGE": float(smoothing.change),
        "EVIDENCE_WEIGHT": float(smoothing.weight),
    }


def _model_constants(plan: Plan, has_state: bool) -> Macros:
    model = plan.model
    high, low = divmod(fingerprint(model), 2**32)
    begins_learning = plan.learns and not model.local
    return {
        "MAGIC": int.from_bytes(MAGIC, "little"),
        "FORMAT_VERSION": SLOT_VERSION,
        "FINGERPRINT_LOW": low,
        "FINGERPRINT_HIGH": high,
        "IS_DENSITY": not model.classes,
        "HAS_STATE": has_state,
        "BUNDLE_HAS_LOCAL": model.local is not None,
        "FROZEN_BRANCHES": len(plan.frozen_branches),
        "LARGEST_PIECE_FLOATS": plan.slot.largest_piece_floats,
        "TEMPERATURE": float(model.temperature),
        "FIRST_TRUST": rule.FIRST_TRUST if begins_learning else float(model.trust),
        "ROW_WORTH": float(model.notes.fresh_share),
        "TINY": TINY,
        "LARGEST_STANDARD": LARGEST_STANDARD,
    }


def _learning_constants() -> Macros:
    """Each has its reason beside it in the Python runtime."""
    return {
        "LEAST_FLOW": flow.LEAST_FLOW,
        "NEW_CLASS_ROWS": rule.NEW_CLASS_ROWS,
        "SCORE_WINDOW": float(trust.SCORE_WINDOW),
        "TRUST_STEP": trust.TRUST_STEP,
        "TRUST_LIMIT": trust.TRUST_LIMIT,
        "DECISIVE": trust.DECISIVE,
    }


def _pooling_constants(plan: Plan) -> Macros:
    return {
        "RIDGE_PER_FLOOR": spread.RIDGE_PER_FLOOR,
        "BUNDLE_ROWS": spread.BUNDLE_ROWS,
        "MOST_POOLED_ROWS": spread.MOST_ROWS,
        "FIRST_POOLING": spread.FIRST_POOLING,
        "LONGEST_INTERVAL": spread.LONGEST_INTERVAL,
        "POOLING_STEPS": _pooling_steps(plan),
    }


def _pooling_steps(plan: Plan) -> int:
    """A pooling takes two steps for each unit, and a step multiplies two triangles."""
    units = sum(int(piece.width[piece.kind == Kind.MULTIVARIATE].sum()) for piece in plan.slot.pieces)
    step_work = 1 + plan.largest_leaf**3 // 3
    return max(POOLING_WORK // step_work, 1 + 2 * units // MOST_POOLING_UPDATES)
