"""The first pass over some input files: their deciding fields, and where their records can be copied from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from pipeline.config.settings import Settings
from pipeline.runs.input_entries import describe_input, sources_with_added_fields
from pipeline.runs.manifest import InputEntry
from pipeline.runs.payload.plan import Origin
from pipeline.runs.workspace import Workspace
from pipeline.sources import scan
from pipeline.sources.assembly import Assembly
from pipeline.sources.files import InputFile
from pipeline.sources.request import Request, request_for
from pipeline.sources.tasks import FileSummary


def request_for_jobs(jobs: Sequence[Settings]) -> Request:
    """What jobs with the same `input` settings need from each record."""
    reading = jobs[0].input
    return request_for(jobs, format=reading.format, scorer=reading.scorer, encoding=reading.encoding)


def origin_of(entry: InputEntry, summary: FileSummary | None = None) -> Origin:
    """Where a file's records are copied from. With no `summary` of a first pass, that can only be the file itself."""
    lacked = {name: entry.folder_fields[name] for name in entry.lacked_fields}
    origin = Origin(None, entry.is_table, 0, lacked, entry.has_added_fields)
    if not entry.records:
        return origin
    if summary is not None:
        return replace(origin, path=summary.copy_from, first_row=summary.first_row)
    return replace(origin, path=entry.path) if entry.in_place else origin


class FirstPass:
    """One reading of some files. All but `tables` describes what was found, once those have been consumed."""

    def __init__(self, files: Sequence[InputFile], settings: Settings) -> None:
        self.files = files
        self._assembly = Assembly(files, settings.input.path_fields, settings.input.order_by)

    def tables(self, request: Request, workspace: Workspace, *, payload: bool) -> Iterator[pl.DataFrame]:
        """Read the files into raw tables. With `payload`, what can't be copied in place goes to scratch files."""
        started = scan.start_scan(self.files, request, workspace.engine, workspace.scratch, payload=payload)
        return self._assembly.tables(workspace.reporting("Reading", started.results, started.tasks))

    @property
    def summaries(self) -> list[FileSummary]:
        """What was found in each file."""
        return list(self._assembly.summaries.values())

    def entries(self, records: pl.DataFrame) -> list[InputEntry]:
        """The manifest's entry for each file, given the records that the tables became."""
        flagged = sources_with_added_fields(records)
        return [
            describe_input(file, summary, has_added_fields=file.source in flagged)
            for file, summary in zip(self.files, self.summaries, strict=True)
        ]

    @property
    def notes(self) -> list[str]:
        """The readers' sentences for the run's summary, each once."""
        return list(dict.fromkeys(note for summary in self.summaries for note in summary.notes))

    @property
    def passed_over(self) -> dict[str, str]:
        """Why each file that turned out to hold no records was left, by its source name."""
        return {self.files[each.file].source: each.passed_over for each in self.summaries if each.passed_over}
