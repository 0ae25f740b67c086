"""Show a model's structure, and what a device has learned.

With --state it lists the rows learned, new classes, and the features that have moved most.

  edgepc inspect mower --state state --report inside.html
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from edgepc.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_report(parser)


def run(arguments: Namespace) -> None:
    from edgepc.cli.inputs import bundle_files, open_model
    from edgepc.report.inspection import Inspection, inspection_report, inspection_sections
    from edgepc.report.text import as_text

    learner = open_model(arguments.bundle, arguments.state)
    name, files = arguments.bundle.resolve().name, bundle_files(arguments.bundle)
    inspection = Inspection(name, files, learner.rule.bundle, learner.snapshot() if learner.updates else None)
    print(as_text(inspection_sections(inspection)))
    if arguments.report:
        from edgepc.report.page import write_page

        write_page(inspection_report(inspection), arguments.report)
