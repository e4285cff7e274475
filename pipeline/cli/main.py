"""Reading the command line, and turning errors into one message and an exit code."""

import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType
from typing import NoReturn

from pipeline import __version__
from pipeline.cli.terminal import plain
from pipeline.errors import AdmitError, Refused, did_you_mean

# Each is the module of that name, imported only when it is used.
COMMANDS = {
    "run": "Decide what trains, and write the batches",
    "sweep": "Try many policies on one input, and compare them",
    "sql": "Query a run, a sweep or several runs",
    "explain": "Show why a record got its decision",
    "diff": "Show what changed between two runs",
    "eval": "Score a run: mean reward, pass@k and pass^k",
    "report": "Write a one-file HTML report",
    "export": "Write a run as batches, or as SFT, DPO or KTO data",
    "pull": "Save a Trajectory platform run as JSON Lines",
}
HELP = "\n".join(
    [
        "Admit: the gate between RL rollouts and the trainer.\n",
        "usage: admit COMMAND ...\n",
        *(f"  {name:<9}{purpose}" for name, purpose in COMMANDS.items()),
        "\nTry it on the built-in sample:  admit run",
        "Then on your own rollouts:      admit run input.path=rollouts/ output.dir=runs/a",
        "More on a command:              admit COMMAND --help",
    ]
)
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def _dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else "--help"
    if first in ("-h", "--help", "help", "--version"):
        print(f"admit {__version__}" if first == "--version" else HELP)
        return 0
    if first.startswith("-") or "=" in first:  # As any Hydra app is called.
        arguments = ["run", *arguments]
    elif first not in COMMANDS:
        raise Refused(f"{first} is not a command.{did_you_mean(first, COMMANDS)} `admit --help` lists them.")
    code: int = import_module(f"pipeline.cli.commands.{arguments[0]}").main(arguments[1:])
    sys.stdout.flush()
    return code


def _describe(error: OSError) -> str:
    if error.errno in _FULL or "No space left" in str(error):
        return f"The disk is full ({error.strerror or error}), so nothing was written. Free some space and run again."
    where = f": {error.filename}" if error.filename else ""
    return f"{error.strerror or error}{where}. Check the path and its permissions, then run again."


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except AdmitError as error:
        message, code = str(error), error.exit_code
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        message, code = _describe(error), 2 if isinstance(error, FileNotFoundError | PermissionError) else 1
    except MemoryError:
        message, code = "Out of memory. Run again with fewer workers=<n>, or on a part of the input.", 1
    except KeyboardInterrupt as stop:
        number = signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT
        message, code = (
            f"Stopped by {number.name}. Nothing is half-written; the same command starts again.",
            128 + number,
        )
    print(f"admit: {plain(message)}", file=sys.stderr)
    return code


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise Terminated


def script() -> NoReturn:
    signal.signal(signal.SIGTERM, _terminate)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Admit does no linear algebra, and the records that it makes by the million hold no cycles to look for.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000, 50, 100)
    code = main()
    if code == 128 + signal.SIGPIPE:
        os._exit(code)  # An orderly exit would try the closed pipe again.
    gc.freeze()  # Spares the exit a last look at every object.
    sys.exit(code)
