"""The `gpukern` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..backends import backend
from . import _calibrate, _quantize
from ._diagnostics import info, selftest

__all__ = ["info", "main", "selftest"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpukern", epilog="GPUKERN_BACKEND=cuda, native or numpy forces a backend.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    for command, add_arguments in (
        (_calibrate.calibrate, _calibrate.add_arguments),
        (_quantize.quantize, _quantize.add_arguments),
        (info, None),
        (selftest, None),
    ):
        own = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        own.set_defaults(run=command)
        if add_arguments:
            add_arguments(own)
    return parser


def _fail(cause: object) -> int:
    print("gpukern:", " ".join(str(cause).split()), file=sys.stderr)
    return 2


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(argv))
    run = options.pop("run")
    try:
        backend()
        status = int(run(**options))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        return _fail(f"out of memory: {error}")
    except (ImportError, RuntimeError, TypeError, ValueError) as error:
        return _fail(error)
    return status
