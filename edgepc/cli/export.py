"""Write a device's adapted model as a new bundle.

The new bundle predicts as the device does, in the runtime and in ONNX.

  edgepc export mower --state state -o mower-adapted
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from edgepc.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_model(parser, state_required=True)
    options.add_output(parser)


def run(arguments: Namespace) -> None:
    from edgepc.cli.inputs import open_model
    from edgepc_export import write_bundle

    if arguments.output.resolve() == arguments.bundle.resolve():
        raise ValueError(f"the state needs {arguments.bundle} as it is: give -o another folder")
    write_bundle(open_model(arguments.bundle, arguments.state).adapted(), arguments.output)
    print(f"wrote {arguments.output}")
