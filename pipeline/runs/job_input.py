"""A job's input, read at most once however many jobs share it."""

import json
from collections.abc import Sequence
from functools import cached_property

import polars as pl
import xxhash

from pipeline.config.settings import Settings
from pipeline.engines.local import Engine, Progress, reported
from pipeline.runs.folder import RunFolder
from pipeline.runs.manifest import InputEntry
from pipeline.sources import scan
from pipeline.sources.assembly import Assembly
from pipeline.sources.companion_files import hashes_beside
from pipeline.sources.discovery import Discovery
from pipeline.sources.request import request_for
from pipeline.sources.spans import fingerprint
from pipeline.sources.tasks import FileSummary
from pipeline.stages.decide import decide, prepare


def digest(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


class JobInput:
    def __init__(
        self, found: Discovery, jobs: Sequence[Settings], engine: Engine, scratch: str, progress: Progress
    ) -> None:
        """`jobs` have the same `input` settings."""
        self.files, self._found, self._jobs = found.files, found, jobs
        self.engine, self.scratch, self.progress = engine, scratch, progress
        self.summaries: list[FileSummary] = []

    def records_for(self, job: Settings) -> pl.DataFrame:
        """The narrow table, with the decisions that no policy can change. It is not kept beyond the last job."""
        records = self._records
        if job is self._jobs[-1]:
            del self._records
        return records

    @cached_property
    def _records(self) -> pl.DataFrame:
        """Reading also fills `reports`."""
        settings = self._jobs[0].input
        request = request_for(self._jobs, format=settings.format, scorer=settings.scorer, encoding=settings.encoding)
        payload = any(job.output.payload for job in self._jobs)
        total, results = scan.start_scan(self.files, request, self.engine, self.scratch, payload=payload)
        assembly = Assembly(self.files, settings.path_fields, settings.order_by)
        records = prepare(assembly.tables(reported(results, total, self.progress, "Reading")), settings)
        for job in self._jobs[1:]:  # A job that lacks a field is refused before any is written.
            decide(records.head(1), job)
        self.summaries = list(assembly.summaries.values())
        return records

    @cached_property
    def _block_hashes(self) -> list[bytes]:
        self.progress("Comparing the input with the existing run's", 0)
        return scan.block_hashes(self.files, self.engine)

    def fingerprints(self, earlier: RunFolder | None = None) -> list[str]:
        """Until the input has been read, it takes an `earlier` run to say which files beside it count."""
        if self.summaries or earlier is None:
            return [
                fingerprint(self.files[each.file], each.block_hashes, each.companion_hashes) for each in self.summaries
            ]
        names = {entry.source: entry.companions for entry in earlier.manifest.inputs}
        beside = (hashes_beside(file, names.get(file.source, ())) for file in self.files)
        return list(map(fingerprint, self.files, self._block_hashes, beside))

    def key_for(self, job: Settings, earlier: RunFolder | None = None) -> str:
        """Equal for two jobs exactly when their settings and inputs are."""
        names = [file.path if job.input.path_fields else file.source for file in self.files]
        return digest(job.result_settings(), names, self.fingerprints(earlier))

    def entries(self) -> list[InputEntry]:
        return [
            InputEntry(
                source=file.source,
                path=file.path,
                bytes=file.size,
                fingerprint=digest,
                format=summary.format,
                records=summary.records,
                companions=tuple(summary.companion_hashes),
            )
            for file, digest, summary in zip(self.files, self.fingerprints(), self.summaries, strict=True)
        ]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for summary in self.summaries for note in summary.notes))

    @property
    def passed_over(self) -> dict[str, str]:
        on_reading = {
            self.files[report.file].source: report.passed_over for report in self.summaries if report.passed_over
        }
        return self._found.passed_over | on_reading
