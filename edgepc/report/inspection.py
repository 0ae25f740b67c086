"""What a model is made of, and what a device has learned on top of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edgepc.report.class_means import class_means, overall_spread
from edgepc.report.content import (
    Headline,
    Report,
    Section,
    Table,
    byte_size,
    counted,
    listed,
    percent,
    printable,
)
from edgepc_device.learning.state import State
from edgepc_device.model.circuit import Circuit, Family, Floats, Kind
from edgepc_device.model.model import Model

_MOST_LISTED = 60  # features; a wider table is summed up
_NOTABLE_SHIFT = 0.1  # standard deviations
_NO_SPREAD = 1e-6  # less is rounding


@dataclass(frozen=True)
class Inspection:
    name: str
    files: dict[str, int]  # name -> bytes
    model: Model  # the bundle's own
    learned: State | None

    @property
    def latest(self) -> Model:
        return self.learned.model if self.learned else self.model


def inspection_sections(inspection: Inspection) -> list[Section]:
    """The sections that need no picture."""
    sections = [_summary(inspection), _structure(inspection.latest), _features(inspection.model)]
    return sections + (_state(inspection.model, inspection.learned) if inspection.learned else [])


def inspection_report(inspection: Inspection) -> Report:
    from edgepc.report import charts  # matplotlib is slow to load, and text does not need it

    model, learned = inspection.model, inspection.learned
    features = [feature.name for feature in model.schema.features]
    summary, structure, feature_list, *state = inspection_sections(inspection)
    numeric = np.array([feature.family != Family.CATEGORY for feature in model.schema.features])
    names = [name for name, keep in zip(features, numeric, strict=True) if keep]
    grids = []
    if learned and names:
        chart = charts.class_by_feature(
            _shifts(model, learned.model)[:, numeric], _class_names(learned.model), names
        )
        text = "Each class's typical value, against the bundle's. A new class is set against their mean."
        grids.append(Section("What has moved", text, picture=chart, wide=True))
    if len(model.classes) > 1 and names:
        means = _standard_means(model, model)
        chart = charts.class_by_feature((means - means.mean(axis=0))[:, numeric], _class_names(model), names)
        text = "Each class's typical value in the bundle, against the mean of all classes."
        grids.append(Section("What tells the classes apart", text, picture=chart, wide=True))
    sections = [summary, structure, *state, *grids, replace(feature_list, wide=True)]
    subtitle = f"with the state of device {printable(learned.device)}" if learned else "as it was written"
    return Report(f"Inside {inspection.name}", f"The bundle, {subtitle}", _headlines(inspection), sections)


def _headlines(inspection: Inspection) -> list[Headline]:
    model = inspection.latest
    circuits = [branch.circuit for branch in model.branches]
    headlines = [
        Headline("Features", f"{len(model.schema):,}"),
        Headline("Classes", f"{len(model.classes):,}")
        if len(model.classes)
        else Headline("Model", "density"),
        Headline(
            "Units",
            f"{sum(int(c.width.sum()) for c in circuits):,}",
            f"in {counted(sum(map(len, circuits)), 'block')}",
        ),
        Headline("Size", byte_size(sum(inspection.files.values())), "the bundle on disk"),
    ]
    if learned := inspection.learned:
        headlines.append(Headline("Rows learned", f"{learned.updates:,}", f"by the rule {learned.rule}"))
    return headlines


def _summary(inspection: Inspection) -> Section:
    model = inspection.model
    rows = [["model", "classifier" if len(model.classes) else "density"]]
    if len(model.classes):
        rows.append(["classes", listed(model.classes.words)])
    if model.notes.source.label is not None:
        rows.append(["label column", printable(model.notes.source.label)])
    if spec := model.notes.windows:
        rows.append(["window", f"{spec.seconds:g} s"])
        rows.append(["signals", listed([f"{signal.name} ({signal.rate:g} Hz)" for signal in spec.signals])])
    if model.absorbed:
        updates = sum(model.absorbed.values())
        rows.append(
            [
                "absorbed",
                f"{counted(updates, 'row')} from {counted(len(model.absorbed), 'device')}",
            ]
        )
    rows += [[printable(name), byte_size(size)] for name, size in inspection.files.items()]
    return Section("Bundle", table=Table([], rows))


def _structure(model: Model) -> Section:
    rows, depths = [], []
    for branch in model.branches:
        circuit = branch.circuit
        depths.append(_depth(circuit))
        for kind in sorted(map(Kind, set(circuit.kind.tolist())), reverse=True):
            chosen = circuit.kind == kind
            name = kind.name.lower() + " leaf" * kind.is_leaf
            counts = [chosen.sum(), circuit.width[chosen].sum(), np.diff(circuit.stat_start)[chosen].sum()]
            rows.append([branch.role.value, name, *(f"{count:,}" for count in counts)])
    table = Table(["branch", "kind", "blocks", "units", "statistics"], rows, numeric=[2, 3, 4])
    return Section(
        "Structure",
        f"The longest path from a root to a leaf has {counted(max(depths), 'block')}.",
        table=table,
    )


def _depth(circuit: Circuit) -> int:
    depths: list[int] = []
    for kind, links in zip(circuit.kind.tolist(), circuit.link_lists, strict=True):
        depths.append(1 if Kind(kind).is_leaf else 1 + max(depths[child] for child in links))
    return max(depths)


def _features(model: Model) -> Section:
    means, rows = class_means(model.factory.circuit), []
    for index, feature in enumerate(model.schema.features[:_MOST_LISTED]):
        ends = dict.fromkeys(f"{end.reduce(means[:, index]):.6g}" for end in (np.fmin, np.fmax))
        values = {
            Family.REAL: f"typically {' to '.join(ends)}" + ", by class" * (len(ends) > 1),
            Family.COUNT: f"0 to {feature.trials}",
            Family.CATEGORY: listed(feature.categories, 8),
        }[feature.family]
        rows.append([printable(feature.name), feature.family.name.lower(), values])
    text = f"The first {len(rows)} of {len(model.schema):,}." if len(rows) < len(model.schema) else ""
    return Section("Features", text, table=Table(["feature", "family", "values in training"], rows))


def _state(bundle: Model, learned: State) -> list[Section]:
    model = learned.model
    facts = [
        ["device", printable(learned.device)],
        ["rule", learned.rule],
        ["rows learned", f"{learned.updates:,}"],
    ]
    if new := model.classes.words[len(bundle.classes) :]:
        facts.append(["new classes", listed(new)])
    scored, frozen_hits, adapted_hits = learned.scores
    if scored and len(model.classes):  # on the latest labelled rows, each predicted before it was learned
        facts.append(["recent accuracy, frozen", percent(frozen_hits / scored)])
        facts.append(["recent accuracy, adapted", percent(adapted_hits / scored)])
    rows, all_shifts = [], np.nan_to_num(_shifts(bundle, model))
    for name, count, shifts in zip(_class_names(model), learned.class_rows, all_shifts, strict=True):
        largest = [index for index in np.argsort(-np.abs(shifts))[:3] if abs(shifts[index]) >= _NOTABLE_SHIFT]
        moved = [f"{printable(model.schema.features[index].name)} {shifts[index]:+.1f}" for index in largest]
        rows.append([name, f"{count:,}", ", ".join(moved) or "none"])
    return [
        Section("State", table=Table([], facts)),
        Section(
            "What the device has learned",
            "Shifts are in standard deviations of the transformed training rows, with equal classes.",
            table=Table(["class", "rows", "largest shifts"], rows, numeric=[1]),
        ),
    ]


def _class_names(model: Model) -> list[str]:
    return [printable(word) for word in model.classes.words] or ["all rows"]


def _standard_means(model: Model, bundle: Model) -> Floats:
    """(classes, features): the newest branch that has each class, in the bundle's standard deviations."""
    means = np.full((len(model.class_prior), len(model.schema)), np.nan)
    for branch in model.branches:
        means[branch.classes] = class_means(branch.circuit)
    factory = bundle.factory.circuit
    spread = overall_spread(factory)
    # A feature that was constant in training has no spread, and keeps its transformed units.
    return factory.inputs.transform(means) / np.where(spread > _NO_SPREAD, spread, 1)


def _shifts(bundle: Model, adapted: Model) -> Floats:
    before, after = _standard_means(bundle, bundle), _standard_means(adapted, bundle)
    return after - np.vstack([before, *[before.mean(axis=0)] * (len(after) - len(before))])
