"""From rows of a run's decisions to a plan for reading their records out of its input."""

import dataclasses
import os
import threading
from collections.abc import Iterable, Sequence

import polars as pl

from pipeline import storage
from pipeline.config.settings import Settings
from pipeline.errors import Refused
from pipeline.runs.first_pass import FirstPass, origin_of, request_for_jobs
from pipeline.runs.input_entries import InputCheck
from pipeline.runs.manifest import InputEntry
from pipeline.runs.payload.plan import Origin, Plan, make_plan
from pipeline.runs.workspace import Workspace
from pipeline.sources.files import InputFile
from pipeline.sources.tasks import LENGTH, OFFSET, REWRITE
from pipeline.vocabulary import ADDED_COLUMNS

_NO_OFFSETS = pl.DataFrame(schema={"source": pl.String, "row": pl.UInt32, OFFSET: pl.Int64, LENGTH: pl.UInt32})


class Locator:
    """Finds a run's records in its input, which it checks for changes. Threads can share one.

    Records in plain JSON Lines and in Parquet are read from where they lie. Any other file goes through the first
    pass again when one of its records is first wanted, and its scratch file is kept.
    """

    def __init__(self, run_path: str, entries: Sequence[InputEntry], settings: Settings, workspace: Workspace) -> None:
        self.entries = entries
        self._run_path = run_path
        # Reading records back must never run the code that a stored file names.
        self._settings = settings.model_copy(update={"measures": ()})
        self._workspace = workspace
        self._sources = pl.Enum([entry.source for entry in entries])
        self._check = InputCheck(run_path, workspace.engine)
        self._lock = threading.Lock()
        self._origins = [origin_of(entry) for entry in entries]
        # Where the JSON records of converted files lie.
        self._offsets = _NO_OFFSETS.cast({"source": self._sources})

    def check(self, numbers: Iterable[int]) -> list[InputFile]:
        """The files at these positions in `entries`. Refuses if one has changed."""
        return self._check.check(self.entries[number] for number in numbers)

    def _convert(self, numbers: Sequence[int], files: Sequence[InputFile]) -> None:
        scratch = f"{self._workspace.scratch}/converted-{numbers[0]}"
        if not storage.is_remote(scratch):
            os.makedirs(scratch, exist_ok=True)
        workspace = dataclasses.replace(self._workspace, scratch=scratch)
        first_pass = FirstPass(files, self._settings)
        offsets = [self._offsets]
        request = dataclasses.replace(request_for_jobs([self._settings]), token_paths={})
        for table in first_pass.tables(request, workspace, payload=True):
            if OFFSET in table:
                columns = table.select(_NO_OFFSETS.columns).cast(_NO_OFFSETS.schema)
                offsets.append(columns.cast({"source": self._sources}))
        self.check(numbers)
        origins: dict[int, Origin] = {}
        for number, summary in zip(numbers, first_pass.summaries, strict=True):
            entry = self.entries[number]
            if summary.records != entry.records:
                raise Refused(
                    f"{self._run_path} has {entry.records:,} records from {entry.source}, but this version of Admit "
                    f"finds {summary.records:,} there, and so can't tell which is which. Make a new run."
                )
            origins[number] = origin_of(entry, summary)
        self._offsets = pl.concat(offsets)
        for number, origin in origins.items():
            self._origins[number] = origin

    def _prepare(self, numbers: Sequence[int]) -> None:
        files = dict(zip(numbers, self.check(numbers), strict=True))
        with self._lock:
            unconverted = [number for number in numbers if self._origins[number].path is None]
            if unconverted:
                self._convert(unconverted, [files[number] for number in unconverted])

    def file_numbers(self, rows: pl.DataFrame) -> list[int]:
        """The positions in `entries` of the files that these rows of decisions come from."""
        return sorted(rows["source"].unique().cast(pl.String).cast(self._sources).to_physical())

    def plan(self, rows: pl.DataFrame, *, added: bool, every_file: bool = False) -> Plan:
        """The plan for these rows of decisions, in their order.

        With `added` the records gain `ADDED_COLUMNS`. With `every_file` the plan has all the run's files, as it must
        for its tables to get the run's one schema.
        """
        holding_records = [number for number, entry in enumerate(self.entries) if entry.records]
        numbers = holding_records if every_file else self.file_numbers(rows)
        self._prepare(numbers)
        records = rows.select(
            pl.col("source").cast(pl.String).cast(self._sources),
            pl.col("row").cast(pl.UInt32),
            *(ADDED_COLUMNS if added else ()),
        )
        if not all(self.entries[number].is_table for number in numbers):
            converted = records.join(self._offsets, on=["source", "row"], how="left", maintain_order="left")
            records = records.with_columns(
                pl.coalesce(converted[OFFSET], rows["byte_offset"]),
                pl.coalesce(converted[LENGTH], rows["byte_length"].cast(pl.UInt32)),
                (rows["decision"] == "invalid").alias(REWRITE),
            )
        plan = make_plan(records, self._origins, self._settings.input)
        return plan if every_file else plan.part(plan.rows)
