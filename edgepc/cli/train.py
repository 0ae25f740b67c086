"""Train a model on tables, and write it as a bundle.

With --label the model is a classifier. Without, it is a density, which scores how usual a row is.
The same command gives the same bundle.

  edgepc train train.csv --label terrain --ignore time -o mower
  edgepc train --logs runs.csv --window 2 -o mower
"""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections import Counter
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from edgepc.cli import is_first_rank, options
from edgepc.report.content import counted, listed, printable
from edgepc.training.settings import Settings
from edgepc_device.model.notes.source import Source

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

    from edgepc_device.model.model import Model
    from edgepc_device.model.notes.windows import WindowSpec


def add_arguments(parser: ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--label", metavar="COLUMN", help="the column that holds each row's class")
    parser.add_argument("--window", type=float, metavar="SECONDS", help="with --logs: the length of a window")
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


@dataclass(frozen=True)
class _Data:
    features: pd.DataFrame
    labels: NDArray[Any] | None
    source: Source
    groups: NDArray[Any] | None = None
    windows: WindowSpec | None = None


def run(arguments: Namespace) -> None:
    from edgepc_export import check_destination, write_bundle

    if arguments.logs != (arguments.window is not None):
        raise ValueError(
            "--logs and --window SECONDS go together: raw logs are cut into windows of that length"
        )
    check_destination(arguments.output)
    settings = {setting.name: getattr(arguments, setting.name) for setting in fields(Settings)}
    Settings(**settings)._check_settings()
    data = _read_logs(arguments) if arguments.logs else _read_tables(arguments)
    model = _fit(data, settings)
    if is_first_rank():
        notes = replace(model.notes, source=data.source, windows=data.windows)
        write_bundle(replace(model, notes=notes), arguments.output)
        _describe(model, data, "window" if arguments.logs else "row")
        print(f"wrote {arguments.output}")


def _read_tables(arguments: Namespace) -> _Data:
    from edgepc.data.tables import read_table
    from edgepc.data.tables.training import check_features, training_labels, with_labels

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
    return _Data(table, labels, Source(label))


def _read_logs(arguments: Namespace) -> _Data:
    from edgepc.cli.inputs import LOG_LABEL, labelled_windows, read_windows
    from edgepc.data.tables.training import training_labels

    if arguments.category:
        raise ValueError("--category is for tables: the signals of raw logs are numbers")
    windows = read_windows(arguments.data, arguments.window, arguments)
    if windows.y is None:
        return _Data(windows.X, None, Source(), windows.groups, windows.spec)
    labels = training_labels(labelled_windows(windows), LOG_LABEL)
    return _Data(windows.X, labels, Source(LOG_LABEL), windows.groups, windows.spec)


def _fit(data: _Data, settings: dict[str, Any]) -> Model:
    from edgepc.estimators import CircuitClassifier, CircuitDensity, fitted_model

    kind = CircuitDensity if data.labels is None else CircuitClassifier
    return fitted_model(kind(**settings).fit(data.features, data.labels, groups=data.groups))


def _describe(model: Model, data: _Data, unit: str) -> None:
    labels, rows = data.labels, counted(len(data.features), unit)
    print(f"trained a {'density, without labels,' if labels is None else 'classifier'} on {rows}")
    names = [
        f"{printable(f.name, 40)} ({counted(f.size, 'value')})" if f.categories else f.name
        for f in model.schema.features
    ]
    print(f"{counted(len(names), 'feature')}: {listed(names, 60)}")
    if labels is not None:
        counts = sorted(Counter(labels.tolist()).items())
        classes = [f"{printable(name, 40)} ({count:,})" for name, count in counts]
        print(f"{counted(len(classes), 'class')}: {listed(classes)}")
