"""One call of a series: find what is new, decide it with what was waiting, and add the next run."""

import logging
from collections.abc import Iterator, Sequence

import polars as pl
from msgspec.structs import replace

from pipeline import storage
from pipeline.config.settings import Settings
from pipeline.engines.protocol import Progress
from pipeline.runs.decisions import byte_columns, write_decision_files, write_decision_part
from pipeline.runs.destination import Destination, local_destination, open_destination
from pipeline.runs.file_names import FileNames
from pipeline.runs.folder import RunFolder, normal_path
from pipeline.runs.job import Finished, engine_for
from pipeline.runs.job_input import LateGrades, dependencies_of
from pipeline.runs.keys import digest
from pipeline.runs.manifest import InputEntry, Manifest, SeriesRun, StoredFile, StoredFiles
from pipeline.runs.payload.admitted import Admitted, write_admitted
from pipeline.runs.payload.plan import in_batch_order
from pipeline.runs.series.deciding import Decided, decide_call
from pipeline.runs.series.finding import InputFinder
from pipeline.runs.series.history import History, read_history, refuse_unfit_settings
from pipeline.runs.series.identities import write_identities
from pipeline.runs.series.new_input import NewInput, read_new_input
from pipeline.runs.series.waiting import IS_FINAL, IS_WAITING, WAITS, write_waiting
from pipeline.runs.workspace import Workspace
from pipeline.runs.writing import describe_outcome
from pipeline.stages.counting import count_totals
from pipeline.stages.totals import Totals
from pipeline.vocabulary import ADDED_COLUMNS
from pipeline.wording import plural

logger = logging.getLogger(__name__)


def _write_final_decisions(
    records: pl.DataFrame,
    files: Sequence[StoredFile],
    settings: Settings,
    inputs: Sequence[InputEntry],
    names: FileNames,
) -> dict[str, StoredFile]:
    """A copy of each file of decisions that has waiting records, without them."""
    copies = {}
    start = 0
    for number, file in enumerate(files):
        final = records.slice(start, file.records).filter(~IS_WAITING)
        if final.height < file.records:
            copies[file.name] = write_decision_part(final, settings, inputs, names.path(number, "final.parquet"))
        start += file.records
    return copies


def _write_state(
    decided: Decided, manifest: Manifest, new: NewInput, history: History, destination: Destination
) -> SeriesRun:
    """Write `series/`, for a run whose decisions have been written."""
    settings = manifest.settings
    records = decided.outcome.records
    names = destination.file_names("series", manifest.key)
    copies = _write_final_decisions(records, manifest.files.decisions, settings, new.entries, names)
    final = records.filter(~IS_WAITING) if copies else records
    waiting = decided.waiting.filter(~pl.col(IS_FINAL))
    return SeriesRun(
        number=len(history.runs),
        next_numbers=decided.next_numbers,
        waiting_records=waiting.height,
        waiting_but_ready=waiting[WAITS].count(),
        final_totals=count_totals(final, settings) if copies else manifest.totals,
        waiting=write_waiting(decided.waiting, names.path(0, "waiting.parquet")),
        identities=write_identities(final, names.path(0, "identities")),
        final_decisions=copies,
        other_inputs=tuple(new.other_entries),
    )


def _write_payload(
    records: pl.DataFrame, new: NewInput, manifest: Manifest, destination: Destination, workspace: Workspace
) -> Admitted:
    if not (manifest.settings.output.payload and manifest.status == "ready"):
        return Admitted(None, ())
    located = records.select("source", "row", "decision", *ADDED_COLUMNS).hstack(byte_columns(records, new.entries))
    rows = in_batch_order(located)
    with new.locator.reading(rows):
        plan = new.locator.plan(rows, added=True)
        names = destination.file_names("admitted", manifest.key)
        return write_admitted(plan, names, manifest.settings.output.format, workspace)


def _notes(series: SeriesRun, manifest: Manifest, history: History) -> Iterator[str]:
    if manifest.status == "failure_limit_exceeded":
        yield (
            "This call consumed nothing: the next one judges the same records, and replaces this run. To get past "
            "the outage, move its files out of input.path, or make one call with failure_limit.window=null "
            "failure_limit.max_failures=null."
        )
        return
    if manifest.batches:
        yield f"Run {series.number} of the series starts at batch {series.next_numbers.batch_id - manifest.batches}."
    if series.waiting_records:
        yield (
            f"The next call judges {plural(series.waiting_records, 'record')} again. Waiting for the rest of a group "
            f"or batch: {series.waiting_but_ready:,}. "
            f"For a capture: {series.waiting_records - series.waiting_but_ready:,}."
        )
    if manifest.decisions.get("invalid"):
        yield "In a series, a line that has been read must not change. To mend an invalid record, write it again."
    if history.runs and manifest.settings.input.grades:
        yield "The counts of input.grades are for this call alone. A grade for a record judged earlier is not applied."
    if history.runs and history.runs[-1].manifest.settings.result_settings() != manifest.settings.result_settings():
        yield "The settings differ from those of the series' last run. Earlier decisions stand."


def _nothing_new(history: History, settings: Settings) -> Finished:
    note = f"Nothing is new in {', '.join(settings.input.path or ())} and no record waits, so nothing was written."
    manifest = Manifest.new(key="", settings=settings, status="empty", totals=Totals(), notes=[note])
    return Finished(RunFolder(history.folder, manifest), written=False)


def _call(settings: Settings, history: History, destination: Destination, progress: Progress) -> Finished:
    refuse_unfit_settings(history, settings)
    finder = InputFinder(history)
    found = finder.find(settings)
    grades = LateGrades(settings)
    dependencies = dependencies_of(settings, grades)
    with engine_for(settings) as engine:
        workspace = Workspace(engine, destination.scratch, progress)
        new = read_new_input(found, history, settings, workspace)
        was_waiting = history.last is not None and history.last.waiting_records > 0
        if new.records.is_empty() and not was_waiting and history.tripped_stamp is None:
            return _nothing_new(history, settings)
        logger.info("Run %d of the series judges %s", len(history.runs), plural(new.records.height, "record"))

        progress("Deciding", 0)
        # Later on, the grades may all be for records that earlier runs have judged.
        graded = grades.join(new.records, must_match=not history.runs)
        decided = decide_call(graded, new.given_up, history, settings)
        records = decided.outcome.records
        manifest = describe_outcome(decided.outcome, settings, new.entries, dependencies)
        # Two runs may judge the same files under the same settings, so each key also covers the one before it.
        manifest = replace(manifest, key=digest(manifest.key, [run.manifest.key for run in history.runs[-1:]]))
        names = destination.file_names("decisions", manifest.key)
        decisions = write_decision_files(records, settings, new.entries, names, progress)
        admitted = _write_payload(records, new, manifest, destination, workspace)

    files = StoredFiles(decisions=decisions, admitted=admitted.files)
    manifest = replace(manifest, files=files, payload=admitted.payload, passed_over=new.passed_over)
    series = _write_state(decided, manifest, new, history, destination)
    settled = finder.newly_settled([*new.entries, *new.other_entries], set(decided.waiting["source"].unique()))
    series = replace(series, settled_folders=settled)
    notes = (*_notes(series, manifest, history), *new.notes, *grades.notes)
    manifest = replace(manifest, series=series, notes=notes)
    destination.commit(manifest, replacing=history.tripped_stamp)
    return Finished(RunFolder(destination.path, manifest))


def _call_on_a_file_system(folder: str, settings: Settings, progress: Progress) -> Finished:
    """Calls take turns, under the lock of the series' folder."""
    with local_destination(folder, progress) as whole:
        history = read_history(folder)
        return _call(settings, history, whole.below(str(len(history.runs))), progress)


def _call_in_s3(folder: str, settings: Settings, progress: Progress) -> Finished:
    """There is no lock. Of two calls that write the same run, one wins, and the other starts over from there."""
    while True:
        history = read_history(folder)
        try:
            with open_destination(history.next_path, progress, shared_scratch=settings.engine == "ray") as destination:
                return _call(settings, history, destination, progress)
        except Exception:
            # The winner also removes the loser's objects, so the loser can fail in any way.
            if not history.was_overtaken():
                raise
            logger.info("Another call wrote run %d first; starting over", len(history.runs))


def add_to_series(settings: Settings, progress: Progress) -> Finished:
    """Do what `admit run output.incremental=true` does, for settings that have both their paths."""
    folder = normal_path(str(settings.output.dir))
    if storage.is_remote(folder):
        return _call_in_s3(folder, settings, progress)
    return _call_on_a_file_system(folder, settings, progress)
