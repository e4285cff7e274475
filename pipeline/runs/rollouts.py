"""A job's input, read at most once however many jobs share it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pipeline.engine import Engine, Progress, reported
from pipeline.settings import Settings
from pipeline.sources import scan
from pipeline.sources.discovery import Discovery
from pipeline.sources.files import fingerprint
from pipeline.sources.pieces import Report
from pipeline.sources.request import request_for

if TYPE_CHECKING:
    import polars as pl


class Rollouts:
    def __init__(
        self, found: Discovery, jobs: Sequence[Settings], engine: Engine, scratch: str, progress: Progress
    ) -> None:
        """`jobs` have the same `input` settings."""
        self.files, self._found, self._jobs = found.files, found, jobs
        self.engine, self.scratch, self.progress = engine, scratch, progress
        self.reports: list[Report] = []

    @cached_property
    def records(self) -> "pl.DataFrame":
        """The narrow table, with the decisions that no policy can change. Reading it also fills `reports`."""
        settings = self._jobs[0].input
        request = request_for(self._jobs, format=settings.format, scorer=settings.scorer, encoding=settings.encoding)
        payload = any(job.output.payload for job in self._jobs)
        total, results = scan.start_scan(self.files, request, self.engine, self.scratch, payload=payload)
        # Imported while the workers read.
        from pipeline.sources.assembly import Assembly
        from pipeline.stages.decide import prepare

        assembly = Assembly(self.files, settings.path_fields, settings.order_by)
        records = prepare(assembly.tables(reported(results, total, self.progress, "Reading")), settings)
        self.reports = list(assembly.reports.values())
        return records

    @cached_property
    def fingerprints(self) -> list[str]:
        if not self.reports:
            self.progress("Comparing the input with the existing run's", 0)
            return scan.fingerprints(self.files, self.engine)
        return [fingerprint(file, report.block_hashes) for file, report in zip(self.files, self.reports, strict=True)]

    @property
    def passed_over(self) -> dict[str, str]:
        on_reading = {
            self.files[report.file].source: report.passed_over for report in self.reports if report.passed_over
        }
        return self._found.passed_over | on_reading
