"""What a long command says while it works: a bar on a terminal, and log lines anywhere else."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from pipeline.cli.terminal import printable

if TYPE_CHECKING:
    import rich.progress

# A command that ends sooner than this says nothing about its progress.
SECONDS_BEFORE_BAR = 0.5
SECONDS_BEFORE_LOG = 5.0
_SECONDS_BETWEEN_LOG_LINES = 10.0

logger = logging.getLogger(__name__)


class _PrintableFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def log_to_stderr() -> None:
    """Print Admit's log. Warnings always show; other lines once a job with no terminal has run for a while."""
    started = time.monotonic()

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING or time.monotonic() - started >= SECONDS_BEFORE_LOG

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PrintableFormatter("%(asctime)s admit: %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.addFilter(is_wanted)
    package_logger = logging.getLogger("pipeline")
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.WARNING if sys.stderr.isatty() else logging.INFO)
    package_logger.propagate = False


def _is_waiting(stage: str) -> bool:
    """Whether the command is blocked. It reports that only once, so it must be shown at once."""
    return stage.startswith("Waiting")


class _Log:
    """Logs each stage as it starts, and how far it has got every few seconds."""

    def __init__(self) -> None:
        self._stage = ""
        self._logged_at = time.monotonic()

    def update(self, stage: str, done: float) -> None:
        now = time.monotonic()
        if stage == self._stage and now - self._logged_at < _SECONDS_BETWEEN_LOG_LINES:
            return
        self._stage = stage
        self._logged_at = now
        level = logging.WARNING if _is_waiting(stage) else logging.INFO
        logger.log(level, "%s", f"{stage}: {done:.0%}" if done else stage)


class _Bar:
    """A progress bar that appears once the work has gone on for a moment, and leaves no trace."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._display: rich.progress.Progress | None = None

    def update(self, stage: str, done: float) -> None:
        if self._display is None:
            if time.monotonic() - self._started < SECONDS_BEFORE_BAR and not _is_waiting(stage):
                return
            self._display = _new_display()
            self._display.add_task(printable(stage), total=1)
            self._display.start()
        (task,) = self._display.task_ids
        self._display.update(task, description=printable(stage), completed=done)

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()


def _new_display() -> "rich.progress.Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def progress_line() -> Iterator[Callable[[str, float], None]]:
    """A function to call with the current stage and the share of it that is done, from 0 to 1."""
    if sys.stderr.isatty():
        with closing(_Bar()) as bar:
            yield bar.update
    else:
        yield _Log().update
