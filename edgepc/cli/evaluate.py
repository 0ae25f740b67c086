"""Score a model on labelled rows, optionally after it has learned a stream.

--adapt learns in memory, as the device would: neither the bundle nor the state is changed.

  edgepc evaluate mower test.csv --adapt stream.csv --report mower.html
"""

from __future__ import annotations

import json
import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from edgepc.cli import options
from edgepc.report.content import Table, counted, listed
from edgepc.report.text import table_lines
from edgepc_device.learning.rules import RULES

if TYPE_CHECKING:
    from edgepc.report.scoring import Scores

_log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    parser.add_argument("--label", metavar="COLUMN", help="the column of classes (default: as in training)")
    parser.add_argument(
        "--adapt",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="STREAM",
        help="tables to learn first, in order",
    )
    parser.add_argument(
        "--rule", choices=RULES, help="how to learn the stream (default: as the state did, or flow)"
    )
    parser.add_argument(
        "--half-life",
        type=float,
        metavar="ROWS",
        help="flow: a row counts half after this many more of its class",
    )
    parser.add_argument(
        "--budget", type=int, metavar="BYTES", help="grow: the most that the circuit may take"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    options.add_report(parser)
    options.add_table_options(parser)


def run(arguments: Namespace) -> None:
    from edgepc.cli.inputs import bundle_files, open_model, read_labelled
    from edgepc.report.scoring import Scores, learn, main_score
    from edgepc_device import Runtime
    from edgepc_device.learning.learner import Learner

    learning = {name: getattr(arguments, name) for name in ("rule", "half_life", "budget")}
    if not arguments.adapt and any(value is not None for value in learning.values()):
        raise ValueError("--rule, --half-life and --budget say how to learn a stream: add --adapt STREAM")
    learner = open_model(arguments.bundle, arguments.state, **learning)
    runtime, model = Runtime(learner), learner.rule.bundle
    rows = read_labelled(arguments.data, model, arguments)
    stream = read_labelled(arguments.adapt, model, arguments) if arguments.adapt else None
    known = len(runtime.classes)
    frozen = Scores.of(Runtime(Learner(model)), rows) if stream or arguments.state else None
    curve = [(0, main_score(runtime, rows))] if stream and arguments.report else []
    for learned in learn(runtime, stream) if stream else ():
        if arguments.report:
            curve.append((learned, main_score(runtime, rows)))
    if added := runtime.classes[known:]:
        _log.warning(f"the stream added to the classes: {listed(added)}")
    scores = Scores.of(runtime, rows)
    _show(arguments, len(rows), len(stream) if stream else 0, scores, frozen)
    if arguments.report:
        from edgepc.report.evaluation import Evaluation, evaluation_report
        from edgepc.report.page import write_page

        name, size = arguments.bundle.resolve().name, sum(bundle_files(arguments.bundle).values())
        sources = _sources(arguments, len(rows), len(stream) if stream else 0)
        evaluation = Evaluation(name, sources, size, runtime, rows, scores, frozen, curve)
        write_page(evaluation_report(evaluation), arguments.report)


def _sources(arguments: Namespace, rows: int, learned: int) -> str:
    text = f"{counted(rows, 'row')} of {listed([path.name for path in arguments.data], 5)}"
    if arguments.state:
        text += f", with the state {arguments.state.resolve().name}"
    if learned:
        text += (
            f", after learning {counted(learned, 'row')} of {listed([p.name for p in arguments.adapt], 5)}"
        )
    return text


def _show(arguments: Namespace, rows: int, learned: int, scores: Scores, frozen: Scores | None) -> None:
    from edgepc.report.scoring import FIGURES

    if scores.answers and (unknown := scores.answers.classes[scores.answers.known :]):
        _log.warning(f"the model has no class {listed(unknown)}: those rows count as wrong")
    if arguments.json:
        extra = {"learned": learned, "frozen": frozen.figures()} if frozen else {}
        print(json.dumps({**scores.figures(), "rows": rows, **extra}))
        return
    columns = [frozen.figures(), scores.figures()] if frozen else [scores.figures()]
    cells = [[FIGURES[key].name, *(f"{c[key]:{FIGURES[key].form}}" for c in columns)] for key in columns[0]]
    table = Table(["", "frozen", "adapted"] if frozen else [], cells, numeric=[1, 2])
    print(_sources(arguments, rows, learned), *table_lines(table), sep="\n")
