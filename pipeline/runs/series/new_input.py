"""What one call of a series has to judge: the records that were waiting, then those that are new."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from pipeline import storage
from pipeline.config.settings import Settings
from pipeline.errors import Refused
from pipeline.runs.first_pass import FirstPass, request_for_jobs
from pipeline.runs.locating import Locator
from pipeline.runs.manifest import InputEntry
from pipeline.runs.series.changes import Changes, find_changes
from pipeline.runs.series.history import History
from pipeline.runs.series.moves import first_line_hash
from pipeline.runs.series.rereading import without_judged
from pipeline.runs.series.waiting import IS_FINAL, STATE, WAITS, read_waiting
from pipeline.runs.workspace import Workspace
from pipeline.sources.discovery import Discovery, refuse_if_changed
from pipeline.sources.measures.tables import with_measures
from pipeline.stages.validation import validate
from pipeline.wording import plural

_NO_RECORDS = pl.DataFrame(schema={"source": pl.String, "row": pl.UInt32, **STATE})


@dataclass(frozen=True)
class NewInput:
    """The records for one call to judge, and the files that they and its manifest need."""

    # Typed, with `waiting.STATE`. `source` is an Enum that begins with the names of `entries`.
    records: pl.DataFrame
    entries: list[InputEntry]
    # Files that were read or had been touched, but gave nothing to judge.
    other_entries: list[InputEntry]
    # Sources that are gone, and whose waiting records the user has given up.
    given_up: list[str]
    locator: Locator
    notes: list[str]
    # Only what no earlier run has listed.
    passed_over: dict[str, str]


def _sources_of(records: pl.DataFrame) -> set[str]:
    return set(records["source"].unique())


def _check_missing_files(
    waiting: pl.DataFrame, history: History, changes: Changes, settings: Settings
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Waiting records without replaced ones, and a note by source on those to give up. None is given up unasked."""
    replaced = []
    notes = {}
    own = waiting.filter(~pl.col(IS_FINAL))
    for source in sorted(_sources_of(own) - changes.present):
        entry = history.files[source]
        its_records = own.filter(pl.col("source") == source)
        if entry.is_imported and not its_records[WAITS].count():
            replaced.append(source)  # It stood for a trial that had no result yet, and the result is another file.
        elif not storage.exists(entry.path):
            count = plural(its_records.height, "waiting record")
            if not settings.output.overwrite:
                raise Refused(
                    f"{entry.path} is gone, with {count} of the series. Put it back, or make one call with "
                    "output.overwrite=true to give them up."
                )
            notes[source] = f"{source} is gone, so the series gave up its {count}."
    return waiting.filter(~pl.col("source").is_in(replaced) | pl.col(IS_FINAL)), notes


def _whole_file_entry(entry: InputEntry, before: InputEntry) -> InputEntry:
    """The entry of a whole file, from those of its new lines and of its earlier ones."""
    # If only one part lacked a folder field, the other has it.
    is_mixed = set(before.lacked_fields) != set(entry.lacked_fields)
    return replace(
        entry,
        records=before.records + entry.records,
        lines=before.lines + entry.lines,
        lacked_fields=tuple(dict.fromkeys((*before.lacked_fields, *entry.lacked_fields))),
        first_line=before.first_line,
        has_added_fields=before.has_added_fields or entry.has_added_fields or is_mixed,
    )


def _entries_of_read_files(first_pass: FirstPass, records: pl.DataFrame, changes: Changes) -> dict[str, InputEntry]:
    for file, summary in zip(first_pass.files, first_pass.summaries, strict=True):
        if file.source in changes.grown:
            summary.block_hashes = changes.grown[file.source].block_hashes
    entries = {entry.source: entry for entry in first_pass.entries(records)}
    for file in first_pass.files:
        entry = entries[file.source]
        if entry.records and entry.is_plain_lines and not file.start:
            entries[file.source] = replace(entry, first_line=first_line_hash(file))
    return entries | {
        source: _whole_file_entry(entries[source], grown.before) for source, grown in changes.grown.items()
    }


def _joined(tables: Sequence[pl.DataFrame], sources: Collection[str]) -> pl.DataFrame:
    coded = pl.col("source").cast(pl.Enum(list(sources)))
    return validate(table.with_columns(coded) for table in tables).with_columns(pl.col(IS_FINAL).fill_null(False))


def read_new_input(found: Discovery, history: History, settings: Settings, workspace: Workspace) -> NewInput:
    """Read what is new among the files that were found."""
    waiting = read_waiting(history.runs[-1]) if history.runs else _NO_RECORDS
    workspace.progress("Comparing the input with the series'", 0)
    unready_sources = _sources_of(waiting.filter(pl.col(WAITS).is_null()))
    changes = find_changes(found.files, history.files, unready_sources, workspace.engine)
    waiting, given_up = _check_missing_files(waiting, history, changes, settings)

    first_pass = FirstPass(changes.to_read, settings)
    tables = first_pass.tables(request_for_jobs([settings]), workspace, payload=settings.output.payload)
    read = validate(with_measures(table, settings.measures) for table in tables)
    if not any(entry.records for entry in history.files.values()):
        found.refuse_if_unrecognised(first_pass.summaries)
    refuse_if_changed(file for file in changes.to_read if not file.may_grow)
    seen = changes.touched | _entries_of_read_files(first_pass, read, changes)

    new_parts = [read]
    if changes.read_again:
        is_again = pl.col("source").cast(pl.String).is_in(list(changes.read_again))
        has_own_grades = settings.input.grades is None
        again = without_judged(
            read.filter(is_again), changes.read_again, waiting, history, has_own_grades=has_own_grades
        )
        waiting = waiting.filter(~is_again | pl.col(IS_FINAL))
        new_parts = [again.records, read.filter(~is_again)]
        seen |= {source: replace(seen[source], moved_rows=rows) for source, rows in again.moved_rows.items()}

    needed = _sources_of(waiting.filter(~pl.col(IS_FINAL))).union(*map(_sources_of, new_parts))
    entries = {source: entry for source, entry in (history.files | seen).items() if source in needed}
    locator = Locator(history.next_path, list(entries.values()), settings, workspace)
    if settings.output.payload:
        locator.reuse_scratch_files(first_pass, read)
    listed = {source for run in history.runs for source in run.manifest.passed_over}
    passed_over = found.passed_over | first_pass.passed_over
    return NewInput(
        records=_joined([waiting, *new_parts], [*entries, *sorted(_sources_of(waiting) - needed)]),
        entries=list(entries.values()),
        other_entries=[entry for source, entry in seen.items() if source not in needed],
        given_up=list(given_up),
        locator=locator,
        notes=[*first_pass.notes, *given_up.values()],
        passed_over={source: why for source, why in passed_over.items() if source not in listed},
    )
