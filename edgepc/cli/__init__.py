"""The `edgepc` command.

Each command is a module with a docstring (its help), `add_arguments` and `run`. They import what is slow
to load inside `run`, so that `--help` is quick.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from edgepc.cli.notes import gathering_notes, say
from edgepc.progress import is_first_rank

COMMANDS = ("train", "predict", "evaluate", "inspect", "export", "merge")

_KILLED_BY_SIGNAL = 128  # A shell adds the signal's number to this, for the exit code.
_SIGPIPE = 13  # Windows lacks `signal.SIGPIPE`.

_EXAMPLE = """\
example:
  edgepc train train.csv --label terrain -o mower
  edgepc evaluate mower test.csv --adapt stream.csv --report mower.html
  edgepc-agent mower --state state < messages.jsonl
  edgepc inspect mower --state state

Run `edgepc COMMAND --help` for a command's options."""


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Or Python would spend half a second on the libraries' garbage as it exits.
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with gathering_notes(silent=not is_first_rank()):
            arguments.run(arguments)
        if sys.stdout:  # None if the command was started with it closed
            sys.stdout.flush()
    except BrokenPipeError:  # The reader has what it wanted.
        _finish_output()
        return _KILLED_BY_SIGNAL + _SIGPIPE
    except KeyboardInterrupt:
        say(f"edgepc {arguments.command}: interrupted")
        return _KILLED_BY_SIGNAL + signal.SIGINT
    except (ValueError, OSError, MemoryError) as error:
        say(f"edgepc {arguments.command}: error: {_cause(error)}")
        _finish_output()
        return 1
    return 0


def _finish_output() -> None:
    """Write what stdout still holds, or else drop it. Python flushes again at exit, which must not fail."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory. Use fewer rows or a smaller model."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="edgepc",
        description="Train probabilistic circuits that keep learning on the robot.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # A new flag must not break a script that shortened an old one.
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
