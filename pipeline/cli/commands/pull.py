"""`admit pull`: save a Trajectory platform run as JSON Lines."""

import argparse
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pipeline.cli.arguments import Parser
from pipeline.cli.progress import progress_line
from pipeline.cli.terminal import show
from pipeline.errors import AdmitError, Refused
from pipeline.storage.atomic import written_aside
from pipeline.wording import command

if TYPE_CHECKING:
    from pipeline.sources.pull import PullCounts

EPILOG = """\
The API key comes from TRAJECTORY_API_KEY, and is written nowhere. TRAJECTORY_BASE_URL names another server.
Repeat the command to resume after a failure, or to catch up with a run that is still going.

examples:
  admit pull --training-run ID
  admit pull --eval-run ID --out rollouts/eval.jsonl --wait 300"""
_REQUEST_SECONDS = 60


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("pull", EPILOG)
    run = parser.add_mutually_exclusive_group(required=True)
    run.add_argument("--training-run", metavar="ID", help="the training run to save")
    run.add_argument("--eval-run", metavar="ID", help="the evaluation run to save")
    parser.add_argument("--out", metavar="FILE", help="where to save it (default: rollouts/ID.jsonl)")
    parser.add_argument(
        "--wait", metavar="SECONDS", type=float, default=60, help="how long to wait for finalizing captures (60)"
    )
    options = parser.parse_args(arguments)
    options.run = options.training_run or options.eval_run
    if not options.run:
        parser.error("the run's ID is empty")
    if not 0 <= options.wait < float("inf"):
        parser.error("--wait takes a number of seconds, from 0")
    options.out = options.out or f"rollouts/{re.sub(r'[^A-Za-z0-9_-]', '_', options.run)}.jsonl"
    if "://" in options.out or not options.out.endswith((".jsonl", ".ndjson")):
        parser.error("--out takes a local file whose name ends in .jsonl")
    return options


def _api_key() -> str:
    key = os.environ.get("TRAJECTORY_API_KEY", "").strip()
    if not (key and key.isascii() and key.isprintable()):
        fault = "holds characters that no key has" if key else "is not set"
        raise Refused(f"TRAJECTORY_API_KEY {fault}. Set it to an API key of the Trajectory platform.")
    return key


@contextmanager
def _journal(out: Path) -> Iterator[IO[bytes]]:
    """A hidden file next to `out`, which outlasts a failure if it holds anything."""
    path = out.with_name(f".{out.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as journal:
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"Another `admit pull` is writing {out}. Wait for it, or use another --out.") from None
        try:
            yield journal
            journal.truncate(0)
        finally:
            if not journal.seek(0, os.SEEK_END):
                path.unlink(missing_ok=True)


@contextmanager
def _explaining_failures(run: str, key: str) -> Iterator[None]:
    import trajectory
    from httpx2 import InvalidURL

    from pipeline.sources.pull import hide_key

    try:
        yield
    except (trajectory.AuthenticationError, trajectory.PermissionDeniedError) as error:
        raise Refused(f"The platform refused the key (HTTP {error.status_code}). Check TRAJECTORY_API_KEY.") from None
    except trajectory.NotFoundError:
        raise Refused(f"The platform has no run {run}. Check the ID, and --training-run against --eval-run.") from None
    except InvalidURL:
        raise Refused("TRAJECTORY_BASE_URL is not a valid URL. Mend it, or unset it.") from None
    except Refused:
        raise
    except (trajectory.TrajectoryError, AdmitError) as error:
        cause = hide_key(key, str(error))[:300].rstrip(".")
        raise AdmitError(f"The pull stopped: {cause}. What it fetched is kept; the same command resumes.") from None


def _summary(counts: "PullCounts", out: Path) -> Iterator[str]:
    notes = {
        "Not ready yet, and so pending until you pull again": counts.not_ready,
        "Listed with no capture, and so saved without steps": counts.without_capture,
        "No longer listed, and kept from an earlier pull": counts.no_longer_listed,
    }
    yield f"Saved      {counts.saved:,} {'trajectory' if counts.saved == 1 else 'trajectories'} in {out}"
    yield from (f"Note       {note}: {count:,}." for note, count in notes.items() if count)
    yield f"Next       {command('run', f'input.path={out}')}"


def main(arguments: list[str]) -> int:
    """Run the command, and return its exit code."""
    options = _parse(arguments)
    if find_spec("trajectory") is None:
        raise Refused("`admit pull` needs trajectory-sdk. Run pip install '.[trajectory]' in Admit's checkout.")
    from trajectory import Client

    from pipeline.sources.pull import Pull

    key = _api_key()
    out = Path(options.out).expanduser()
    with ExitStack() as stack:
        stack.enter_context(_explaining_failures(options.run, key))
        client = Client(api_key=key, timeout=_REQUEST_SECONDS)
        stack.enter_context(client)
        journal = stack.enter_context(_journal(out))
        pull = Pull(client, options.run, journal, stack.enter_context(progress_line()))
        if out.exists():
            foreign_lines = pull.resume_from(stack.enter_context(out.open("rb")))
            if foreign_lines:
                raise Refused(f"{out} holds something other than a pull of {options.run}. Use another --out.")
        pull.resume_from(journal)
        pull.fetch(evaluation=bool(options.eval_run), wait=options.wait)
        counts = pull.counts()
        if not counts.saved:
            raise Refused(f"The platform lists no trajectories for {options.run}. Check the ID, or pull again later.")
        with written_aside(out) as aside, aside.open("wb") as lines:
            lines.writelines(pull.lines())
    show(_summary(counts, out))
    return 0
