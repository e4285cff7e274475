"""What a series has done so far, as far as its next call needs to know."""

from dataclasses import dataclass
from functools import cached_property

from pipeline import storage
from pipeline.config.settings import Settings
from pipeline.errors import Refused
from pipeline.runs.folder import MANIFEST, RunFolder, holds_a_run, open_folder
from pipeline.runs.manifest import InputEntry, SeriesRun
from pipeline.runs.series.folder import latest_entries, open_runs


@dataclass(frozen=True)
class History:
    """The runs of a series that count. One that tripped consumed nothing, and the next call replaces it."""

    folder: str
    runs: tuple[RunFolder, ...]
    # The stamp of the manifest of a last run that tripped, if there is one.
    tripped_stamp: str | None = None

    @property
    def next_path(self) -> str:
        """The folder of the next run."""
        return f"{self.folder}/{len(self.runs)}"

    @property
    def last(self) -> SeriesRun | None:
        """What the last run left for the next one."""
        return self.runs[-1].manifest.in_series if self.runs else None

    @cached_property
    def files(self) -> dict[str, InputEntry]:
        """Every input file that has been read, as it was last seen, by its source name."""
        return latest_entries(self.runs)

    def was_overtaken(self) -> bool:
        """Whether another call has written the next run since this history was read."""
        return _manifest_stamp(self.next_path) != self.tripped_stamp


def _manifest_stamp(run_path: str) -> str | None:
    try:
        return storage.stat(f"{run_path}/{MANIFEST}").stamp
    except FileNotFoundError:
        return None


def read_history(folder: str) -> History:
    """The history of the series in a folder, which may not exist yet. Refuses a folder that holds other runs."""
    if holds_a_run(folder):
        raise Refused(f"output.dir={folder} holds a single run. Give the series a folder of its own.")
    runs = open_runs(folder)
    if any(run.manifest.series is None for run in runs):
        raise Refused(f"output.dir={folder} holds a sweep, or other runs. Give the series a folder of its own.")
    if not runs or runs[-1].manifest.status != "failure_limit_exceeded":
        return History(folder, tuple(runs))
    stamp = _manifest_stamp(runs[-1].path)
    # Only what was read after the stamp was taken may be replaced under it.
    if open_folder(runs[-1].path).manifest.status != "failure_limit_exceeded":
        return read_history(folder)
    return History(folder, tuple(runs[:-1]), stamp)


def _fixed_settings(settings: Settings) -> dict[str, object]:
    """The settings that say what a record and a group are, so that all runs of a series must agree on them."""
    reading = settings.input
    return {
        "input.columns": reading.columns,
        "input.format": reading.format,
        "input.path_fields": reading.path_fields,
        "input.scorer": reading.scorer,
        "input.encoding": reading.encoding,
        "groups.by": settings.groups.by,
    }


def _fields_read(settings: Settings) -> set[str | None]:
    return {*settings.kept_fields, *settings.measures, *settings.component_names, settings.input.order_by} - {None}


def refuse_unfit_settings(history: History, settings: Settings) -> None:
    """A policy may change from one call to the next. Refuse changes under which earlier records would be misread."""
    if history.last is None:
        return
    earlier = history.runs[-1].manifest.settings
    for key, value in _fixed_settings(earlier).items():
        if _fixed_settings(settings)[key] != value:
            raise Refused(
                f"{key} differs from that of the series in {history.folder}, in which it can't change. "
                f"Set it as in {history.runs[-1].path}/{MANIFEST}, or start a new series in another folder."
            )
    unread = _fields_read(settings) - _fields_read(earlier)
    if unread and history.last.waiting_but_ready:
        raise Refused(
            f"These settings need {', '.join(sorted(map(str, unread)))}, which was not read for the records that are "
            f"waiting in {history.folder}. First judge those: make one call with the earlier settings, "
            "groups.max_wait_runs=0 and batch.drop_last=false."
        )
