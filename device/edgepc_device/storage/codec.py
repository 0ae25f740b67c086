"""A model as JSON metadata and named arrays."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepc_device.model.circuit import Arrays, Circuit, Family, Inputs
from edgepc_device.model.model import Branch, Model, Role
from edgepc_device.model.notes import Notes
from edgepc_device.model.schema import Feature, Schema
from edgepc_device.model.validation import require
from edgepc_device.model.vocabulary import Vocabulary

_BRANCH_ARRAYS = {
    "bool": "warp",
    "int8": "family kind anchor",
    "int32": "size classes roots width fan prior_start links",
    "float32": "centroids",
    "float64": "centre scale stats priors sizes",
}
_DTYPES = {name: np.dtype(dtype) for dtype, names in _BRANCH_ARRAYS.items() for name in names.split()}


def _branch_arrays(branch: Branch) -> Arrays:
    found = {**vars(branch.circuit), **vars(branch.circuit.inputs), "classes": branch.classes}
    return {name: np.asarray(found[name], dtype) for name, dtype in _DTYPES.items()}


def _inherited(base: Model | None, index: int) -> Arrays:
    return _branch_arrays(base.branches[min(index, len(base.branches) - 1)]) if base else {}


def encode_features(schema: Schema) -> list[dict[str, Any]]:
    return [
        {"name": feature.name, "family": feature.family.name.lower()}
        | ({"trials": feature.trials} if feature.trials else {})
        | ({"categories": list(feature.categories)} if feature.categories else {})
        for feature in schema.features
    ]


def encode(model: Model, base: Model | None = None) -> tuple[dict[str, Any], Arrays]:
    """A model's metadata and arrays, less the arrays that `base`, the bundle of a state, already has."""
    metadata = {
        "features": encode_features(model.schema),
        "named": model.schema.named,
        "classes": list(model.classes.words),
        "class_prior": model.class_prior.tolist(),
        "branches": [{"role": branch.role.value, "weight": branch.weight} for branch in model.branches],
        "temperature": model.temperature,
        "trust": model.trust,
        "absorbed": dict(sorted(model.absorbed.items())),
        "notes": model.notes.to_json(),
    }
    arrays = {}
    for index, branch in enumerate(model.branches):
        inherited = _inherited(base, index)
        for name, array in _branch_arrays(branch).items():
            if name not in inherited or not (
                array is inherited[name] or np.array_equal(array, inherited[name])
            ):
                arrays[f"branch{index}.{name}"] = array
    if base:
        for name in ("features", "named", "notes"):
            del metadata[name]
    return metadata, arrays


def decode(metadata: dict[str, Any], arrays: Arrays, base: Model | None = None) -> Model:
    """The inverse of `encode`. The model that it returns is valid."""
    branches = []
    for index, entry in enumerate(metadata["branches"]):
        own = {name: arrays[key] for name in _DTYPES if (key := f"branch{index}.{name}") in arrays}
        branches.append(_branch(entry, _inherited(base, index) | own))
    model = Model(
        schema=base.schema
        if base
        else Schema(list(map(_feature, metadata["features"])), bool(metadata["named"])),
        classes=Vocabulary(metadata["classes"]),
        class_prior=np.array(metadata["class_prior"], np.float64),
        branches=tuple(branches),
        temperature=float(metadata["temperature"]),
        trust=float(metadata["trust"]),
        absorbed={str(device): int(updates) for device, updates in metadata["absorbed"].items()},
        notes=base.notes if base else Notes.from_json(metadata["notes"]),
    )
    model.validate()
    return model


def _feature(entry: dict[str, Any]) -> Feature:
    categories = Vocabulary(entry.get("categories", ())).words
    return Feature(
        str(entry["name"]), Family[entry["family"].upper()], int(entry.get("trials", 0)), categories
    )


def _branch(entry: dict[str, Any], arrays: Arrays) -> Branch:
    def vector(name: str) -> NDArray[Any]:
        require(arrays[name].dtype == _DTYPES[name] and arrays[name].ndim == 1, f"{name} has the wrong type")
        return arrays[name]

    inputs = Inputs(*(vector(field.name) for field in fields(Inputs)))
    circuit = Circuit(inputs, *(vector(field.name) for field in fields(Circuit)[1:]))
    return Branch(Role(entry["role"]), circuit, vector("classes"), float(entry["weight"]))
