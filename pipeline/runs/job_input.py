"""A job's input, read at most once however many jobs share it."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec
import polars as pl

from pipeline.config.settings import Settings
from pipeline.runs.first_pass import FirstPass, origin_of, request_for_jobs
from pipeline.runs.folder import RunFolder
from pipeline.runs.input_entries import fingerprints_now
from pipeline.runs.keys import code_digests
from pipeline.runs.manifest import InputEntry
from pipeline.runs.payload.plan import Origin
from pipeline.runs.workspace import Workspace
from pipeline.sources.discovery import Discovery
from pipeline.sources.grades import Grades, grade_files, read_grades
from pipeline.sources.measures.tables import with_measures
from pipeline.sources.side_tables import find_files, fingerprint_of
from pipeline.stages.decide import decide, prepare
from pipeline.stages.grades import join_grades
from pipeline.stages.validation import validate
from pipeline.wording import plural

logger = logging.getLogger(__name__)


class LateGrades:
    """The files of `input.grades`, if it is set."""

    def __init__(self, *jobs: Settings) -> None:
        """`jobs` have the same `input` settings."""
        self.files = grade_files(jobs[0].input)
        # Taken before they are read, and reading refuses a file that has changed since it was found.
        self.fingerprint = fingerprint_of(self.files)
        # How well the last `join` matched, for the run's summary.
        self.notes: list[str] = []
        self._jobs = jobs

    @cached_property
    def _grades(self) -> Grades:
        return read_grades(self.files, self._jobs[0].input, request_for_jobs(self._jobs).components)

    def join(self, records: pl.DataFrame, *, must_match: bool = True) -> pl.DataFrame:
        """Typed records, with these grades in place of their own."""
        if not self.files:
            return records
        graded = join_grades(records, self._grades, must_match=must_match)
        self.notes = [graded.describe()]
        return graded.records


def dependencies_of(job: Settings, grades: LateGrades) -> dict[str, str]:
    """A hash of everything but its settings and rollouts that a job's result depends on, by name."""
    digests = code_digests(job)
    if grades.files:
        digests["input.grades"] = grades.fingerprint
    if job.exclude_tasks is not None:
        digests["exclude_tasks"] = fingerprint_of(find_files("exclude_tasks", [job.exclude_tasks]))
    return digests


class JobInput:
    """The input of jobs that have the same `input` settings. It is read when the first of them needs it."""

    def __init__(self, found: Discovery, jobs: Sequence[Settings], workspace: Workspace) -> None:
        self.files = found.files
        self.workspace = workspace
        # The manifest's entries. Empty until the input has been read.
        self.entries: list[InputEntry] = []
        self._found = found
        self._jobs = jobs
        self._first_pass = FirstPass(found.files, jobs[0])
        # By `measures`: a record is invalid only for the jobs whose own measure fails on it.
        self._prepared: dict[tuple[str, ...], pl.DataFrame] = {}
        self._grades = LateGrades(*jobs)
        self._fingerprints: dict[tuple[tuple[str, ...], ...], list[str]] = {}

    def records_for(self, job: Settings) -> pl.DataFrame:
        """The narrow table, with the decisions that no policy can change. It is not kept beyond the last job."""
        if not self._prepared:
            self._read()
        records = self._prepared[job.measures]
        if job is self._jobs[-1]:
            self._prepared.clear()
        return records

    def _read(self) -> None:
        payload = any(job.output.payload for job in self._jobs)
        request = request_for_jobs(self._jobs)
        tables: Iterable[pl.DataFrame] = self._first_pass.tables(request, self.workspace, payload=payload)
        measure_lists = {job.measures for job in self._jobs}
        if len(measure_lists) > 1:
            tables = list(tables)
        for measures in measure_lists:
            measured: Iterable[pl.DataFrame] = (with_measures(table, measures) for table in tables)
            if self._grades.files:
                measured = [self._grades.join(validate(measured))]
            records = prepare(measured, self._jobs[0].input)
            self._prepared[measures] = records
        for job in self._jobs[1:]:  # A job that lacks a field is refused before any is written.
            decide(self._prepared[job.measures].head(1), job)
        self._found.refuse_if_unrecognised(self._first_pass.summaries)
        self.entries = self._first_pass.entries(records)
        logger.info("Read %s from %s", plural(records.height, "record"), plural(len(self.files), "file"))

    def dependencies(self, job: Settings) -> dict[str, str]:
        """`dependencies_of` one of the jobs, with the grade files as they were when this was made."""
        return dependencies_of(job, self._grades)

    def entries_to_compare_with(self, earlier: RunFolder) -> list[InputEntry]:
        """As much of `entries` as a key needs, without parsing the input if it has not been read yet.

        Each file is then only hashed, together with the companion files that `earlier` lists for it.
        """
        if self.entries:
            return self.entries
        unknown = InputEntry(source="", path="", bytes=0, fingerprint="", format="", records=0)
        known = {entry.source: entry for entry in earlier.manifest.inputs}
        earlier_entries = [known.get(file.source, unknown) for file in self.files]
        companions = tuple(entry.companions for entry in earlier_entries)
        if companions not in self._fingerprints:
            self.workspace.progress("Comparing the input with the existing run's", 0)
            self._fingerprints[companions] = fingerprints_now(self.files, companions, self.workspace.engine)
        return [
            msgspec.structs.replace(
                entry,
                source=file.source,
                path=file.path,
                fingerprint=fingerprint,
                folder_fields=dict(file.folder_fields),
            )
            for file, entry, fingerprint in zip(
                self.files, earlier_entries, self._fingerprints[companions], strict=True
            )
        ]

    @property
    def origins(self) -> list[Origin]:
        """Where each file's records are copied from."""
        return list(map(origin_of, self.entries, self._first_pass.summaries))

    @property
    def notes(self) -> list[str]:
        """The readers' sentences for the run's summary."""
        return [*self._first_pass.notes, *self._grades.notes]

    @property
    def passed_over(self) -> dict[str, str]:
        """Why each file that gave no records was left, by its source name."""
        return self._found.passed_over | self._first_pass.passed_over
