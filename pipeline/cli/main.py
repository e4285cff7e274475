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
from pipeline.cli.terminal import printable
from pipeline.errors import AdmitError, Refused, did_you_mean

# Each is the module of that name in `commands`, imported only when it is used.
COMMANDS = {
    "run": "Decide what trains, and write the batches",
    "sweep": "Try many policies on one input, and compare them",
    "sql": "Query a run, a sweep or several runs",
    "explain": "Show why a record got its decision",
    "diff": "Show what changed between two runs",
    "eval": "Score a run: mean reward, pass@k and pass^k",
    "report": "Write a one-file HTML report",
    "view": "Browse a run in a web browser, down to its conversations",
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
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BROKEN_PIPE = 128 + signal.SIGPIPE


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds as Ctrl-C does."""


def _dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else "--help"
    if first in ("-h", "--help", "help"):
        print(HELP)
        return 0
    if first == "--version":
        print(f"admit {__version__}")
        return 0
    if first.startswith("-") or "=" in first:  # As any Hydra app is called.
        arguments = ["run", *arguments]
    elif first not in COMMANDS:
        raise Refused(f"{first} is not a command.{did_you_mean(first, COMMANDS)} `admit --help` lists them.")
    command = import_module(f"pipeline.cli.commands.{arguments[0]}")
    code: int = command.main(arguments[1:])
    sys.stdout.flush()
    return code


def _describe(error: OSError) -> str:
    cause = error.strerror or error
    if error.errno in _DISK_FULL or "No space left" in str(error):
        return f"The disk is full ({cause}), so nothing was written. Free some space and run again."
    where = f": {error.filename}" if error.filename else ""
    return f"{cause}{where}. Check the path and its permissions, then run again."


def _fail(message: str, code: int) -> int:
    print(f"admit: {printable(message)}", file=sys.stderr)
    return code


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command in this process, and return its exit code. An error becomes one line on stderr."""
    try:
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except AdmitError as error:
        return _fail(str(error), error.exit_code)
    except BrokenPipeError:
        return _BROKEN_PIPE
    except (FileNotFoundError, PermissionError) as error:
        return _fail(_describe(error), Refused.exit_code)
    except OSError as error:
        return _fail(_describe(error), AdmitError.exit_code)
    except MemoryError:
        return _fail("Out of memory. Run again with workers=1, or on a part of the input.", AdmitError.exit_code)
    except KeyboardInterrupt as stop:
        number = signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT
        return _fail(f"Stopped by {number.name}. Nothing is half-written; the same command starts again.", 128 + number)


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise Terminated


def script() -> NoReturn:
    """The `admit` program: `main`, in a process that is set up for it."""
    from pipeline.cli.progress import log_to_stderr

    signal.signal(signal.SIGTERM, _terminate)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log_to_stderr()
    # Admit does no linear algebra, and the records that it makes by the million hold no cycles to look for.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000, 50, 100)
    code = main()
    if code == _BROKEN_PIPE:
        os._exit(code)  # An orderly exit would try the closed pipe again.
    gc.freeze()  # Spares the exit a last look at every object.
    sys.exit(code)
