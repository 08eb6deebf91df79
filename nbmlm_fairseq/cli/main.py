"""The entry point, which parses the arguments, runs a command, and turns a fault into one message."""

from __future__ import annotations

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from nbmlm_fairseq import __version__
from nbmlm_fairseq.cli import compare, convert, doctor, embed, evaluate, fit, inspect, predict, preprocess, weights
from nbmlm_fairseq.errors import NbmlmError, needing_packages
from nbmlm_fairseq.progress import skip_last_collection

COMMANDS = (fit, predict, evaluate, embed, preprocess, weights, inspect, convert, compare, doctor)
_EXAMPLE = """example:
  nbmlm fit --train reviews.csv --out model
  echo "A dull film." | nbmlm predict model -"""

# The exit statuses that a shell reports for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_CLOSED_PIPE = 141


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return prefix + record.getMessage()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nbmlm",
        description="Turn texts into a classifier, and adapt language models to it with Naive Bayes.",
        epilog=f"{fit.METHODS}\n\n{_EXAMPLE}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"nbmlm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # this process is the command
        skip_last_collection()
    args = build_parser().parse_args(argv)
    return guarded(f"nbmlm {args.command}", args.run, args)


def guarded(command: str, run: Callable[[Any], object], args: Any) -> int:
    """Run a command with its progress on standard error, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # results hold users' labels, whatever the locale can spell
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log = logging.getLogger("nbmlm_fairseq")
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    try:
        with needing_packages("This command"):
            run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
        return _CLOSED_PIPE
    except NbmlmError as error:
        return _fail(command, str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(command, f"{place}{error.strerror or error}.")
    except MemoryError:
        return _fail(command, "memory ran out, and nothing was replaced. Use fewer texts, or a larger machine.")
    except KeyboardInterrupt:
        return _fail(command, "interrupted. Nothing was replaced.", _INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _fail(command: str, message: str, status: int = 1) -> int:
    print(f"{command}: error: {message}", file=sys.stderr)
    return status
