"""Train a model on tables, and write it as a bundle.

With --label the model is a classifier. Without, it is a density, which scores how usual a row is.
The same command gives the same bundle.

  edgepc train train.csv --label terrain --ignore time -o mower
"""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgepc.cli import is_first_rank, options
from edgepc.report.content import counted, listed, printable
from edgepc.settings import Settings

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

    from edgepc_device.model import Model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA", help=options.DATA_HELP)
    parser.add_argument("--label", metavar="COLUMN", help="the column that holds each row's class")
    options.add_output(parser)
    parser.add_argument("--category", **options.columns_option("columns to take as categories, as written"))
    options.add_table_options(parser)
    _add_settings(parser)


def _add_settings(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    for setting in fields(Settings):
        rule = setting.metadata
        default = 0 if setting.name == "random_state" else setting.default
        text = rule["help"] + ("" if default is None else f" (default: {default})")
        how: dict[str, Any] = {"type": rule["type"], "choices": rule["choices"] or None}
        if rule["type"] is bool:
            how = {"action": BooleanOptionalAction}
        elif not rule["choices"]:
            how["metavar"] = {int: "N", float: "X"}.get(rule["type"])
        flag = "--" + setting.name.replace("_", "-")
        group.add_argument(flag, default=default, help=text.replace("%", "%%"), **how)


def run(arguments: Namespace) -> None:
    from edgepc_export import check_destination, write_bundle

    check_destination(arguments.output)
    settings = {setting.name: getattr(arguments, setting.name) for setting in fields(Settings)}
    Settings(**settings)._check_settings()
    features, labels, notes = _read_tables(arguments)
    model = _fit(features, labels, settings)
    if is_first_rank():
        write_bundle(replace(model, notes={**model.notes, **notes}), arguments.output)
        _describe(model, len(features), labels)
        print(f"wrote {arguments.output}")


def _read_tables(arguments: Namespace) -> tuple[pd.DataFrame, NDArray[Any] | None, dict[str, Any]]:
    from edgepc.tables import read_table
    from edgepc.tables.training import check_features, training_labels, with_labels

    label = arguments.label
    table = read_table(
        arguments.data,
        text=arguments.category if label is None else [*arguments.category, label],
        ignore=arguments.ignore,
        dialect=options.dialect(arguments),
    )
    labels = None
    if label is not None:
        table = with_labels(table, label)
        labels, table = training_labels(table, label), table.drop(columns=label)
    check_features(table)
    return table, labels, {} if label is None else {"label": label}


def _fit(features: pd.DataFrame, labels: NDArray[Any] | None, settings: dict[str, Any]) -> Model:
    from edgepc.estimators import CircuitClassifier, CircuitDensity, fitted_model

    if labels is None:
        return fitted_model(CircuitDensity(**settings).fit(features))
    return fitted_model(CircuitClassifier(**settings).fit(features, labels))


def _describe(model: Model, rows: int, labels: NDArray[Any] | None) -> None:
    from collections import Counter

    print(f"trained a {'density (no --label)' if labels is None else 'classifier'} on {counted(rows, 'row')}")
    names = [
        f"{printable(f.name, 40)} ({counted(f.size, 'value')})" if f.categories else f.name
        for f in model.schema.features
    ]
    print(f"{counted(len(names), 'feature')}: {listed(names, 60)}")
    if labels is not None:
        counts = sorted(Counter(labels.tolist()).items())
        classes = [f"{printable(name, 40)} ({count:,})" for name, count in counts]
        print(f"{counted(len(classes), 'class')}: {listed(classes)}")
