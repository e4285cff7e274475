"""From rows of a run's decisions to a plan for reading their records out of its input."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import polars as pl

from pipeline import storage
from pipeline.config.settings import Settings
from pipeline.errors import Refused
from pipeline.runs.first_pass import FirstPass, origin_of, request_for_jobs
from pipeline.runs.input_entries import InputCheck
from pipeline.runs.manifest import InputEntry
from pipeline.runs.payload.plan import Plan, by_source, make_plan
from pipeline.runs.workspace import Workspace
from pipeline.sources.files import InputFile
from pipeline.sources.importers import registry
from pipeline.sources.tasks import LENGTH, OFFSET, REWRITE, FileSummary
from pipeline.vocabulary import ADDED_COLUMNS

_NO_OFFSETS = pl.DataFrame(schema={"source": pl.String, "row": pl.UInt32, OFFSET: pl.Int64, LENGTH: pl.UInt32})


class Locator:
    """Finds a run's records in its input, which it checks for changes. Threads can share one.

    Records in plain JSON Lines and in Parquet are read from where they lie. Any other file goes through the first
    pass again when one of its records is first wanted, and its scratch file is kept.
    """

    def __init__(self, run_path: str, entries: Sequence[InputEntry], settings: Settings, workspace: Workspace) -> None:
        self._entries = entries
        self._run_path = run_path
        # Reading records back must never run the code that a stored file names.
        self._settings = settings.model_copy(update={"measures": ()})
        self._workspace = workspace
        self._sources = pl.Enum([entry.source for entry in entries])
        self._check = InputCheck(run_path, workspace.engine)
        self._lock = threading.Lock()
        self._origins = [origin_of(entry) for entry in entries]
        # The files whose content was read into scratch files before this was made. They may change freely.
        self._already_copied: set[int] = set()
        # Where the JSON records of converted files lie.
        self._offsets = _NO_OFFSETS.cast({"source": self._sources})

    def _file_numbers(self, rows: pl.DataFrame) -> list[int]:
        """The positions in `entries` of the files that these rows of decisions come from."""
        return sorted(rows["source"].unique().cast(self._sources).to_physical())

    def _check_files(self, numbers: Iterable[int]) -> dict[int, InputFile]:
        to_check = [number for number in numbers if number not in self._already_copied]
        return dict(zip(to_check, self._check.check(self._entries[number] for number in to_check), strict=True))

    def check(self, rows: pl.DataFrame) -> None:
        """Refuse if one of the files that these rows of decisions come from has changed."""
        self._check_files(self._file_numbers(rows))

    @contextmanager
    def reading(self, rows: pl.DataFrame) -> Iterator[None]:
        """Refuse what a block read, and any error that it met, if these rows' files changed in the meantime."""
        try:
            yield
        finally:
            self.check(rows)

    def _add_converted(self, summaries: Mapping[int, FileSummary], tables: Iterable[pl.DataFrame]) -> None:
        """Note where a first pass put the records of the files at these positions."""
        is_theirs = pl.col("source").is_in([self._entries[number].source for number in summaries])
        offsets = (table.select(_NO_OFFSETS.columns).cast(_NO_OFFSETS.schema) for table in tables if OFFSET in table)
        coded = (table.filter(is_theirs).cast({"source": self._sources}) for table in offsets)
        self._offsets = pl.concat([self._offsets, *coded])
        for number, summary in summaries.items():
            self._origins[number] = origin_of(self._entries[number], summary)

    def reuse_scratch_files(self, first_pass: FirstPass, records: pl.DataFrame) -> None:
        """Use the scratch files of a first pass that has just read `records`, in place of reading those files again."""
        summary_of = {
            file.source: summary for file, summary in zip(first_pass.files, first_pass.summaries, strict=True)
        }
        summaries = {
            number: summary_of[entry.source]
            for number, entry in enumerate(self._entries)
            if entry.source in summary_of and not entry.in_place
        }
        if summaries:
            self._add_converted(summaries, [records])
            self._already_copied.update(summaries)

    def _convert(self, files: Mapping[int, InputFile]) -> None:
        for entry in (self._entries[number] for number in files):
            if entry.is_imported and registry.named(entry.format) is None:
                raise Refused(f"{entry.source} needs the importer {entry.format}. Install the package that has it.")
        scratch = f"{self._workspace.scratch}/converted-{min(files)}"
        if not storage.is_remote(scratch):
            os.makedirs(scratch, exist_ok=True)
        first_pass = FirstPass(list(files.values()), self._settings)
        request = replace(request_for_jobs([self._settings]), token_paths={})
        tables = first_pass.tables(request, replace(self._workspace, scratch=scratch), payload=True)
        offsets = [table.select(_NO_OFFSETS.columns) for table in tables if OFFSET in table]
        self._check_files(files)
        summaries = dict(zip(files, first_pass.summaries, strict=True))
        for number, summary in summaries.items():
            entry = self._entries[number]
            if summary.records != entry.records:
                raise Refused(
                    f"{self._run_path} has {entry.records:,} records from {entry.source}, but this version of Admit "
                    f"finds {summary.records:,} there, and so can't tell which is which. Make a new run."
                )
        self._add_converted(summaries, offsets)

    def _prepare(self, numbers: Sequence[int]) -> None:
        files = self._check_files(numbers)
        with self._lock:
            unconverted = {number: file for number, file in files.items() if self._origins[number].path is None}
            if unconverted:
                self._convert(unconverted)

    def _rows_now(self, records: pl.DataFrame) -> pl.DataFrame:
        """`source` and `row`, where `row` follows a record that has moved within its file."""
        moves = [(entry.source, *move) for entry in self._entries for move in entry.moved_rows.items()]
        places = records.select("source", "row")
        if not moves:
            return places
        moved = pl.DataFrame(moves, schema={"source": self._sources, "row": pl.UInt32, "now": pl.UInt32}, orient="row")
        places = places.join(moved, on=["source", "row"], how="left", maintain_order="left")
        return places.select("source", row=pl.coalesce("now", "row"))

    def _byte_ranges(self, records: pl.DataFrame, rows: pl.DataFrame) -> list[pl.Expr]:
        """OFFSET, LENGTH and REWRITE. A record that is gone from its file is empty."""
        converted = self._rows_now(records).join(self._offsets, on=["source", "row"], how="left", maintain_order="left")
        length = pl.coalesce(converted[LENGTH], rows["byte_length"].cast(pl.UInt32))
        is_json = by_source([not entry.is_table for entry in self._entries], pl.Boolean)
        return [
            pl.coalesce(converted[OFFSET], rows["byte_offset"]).fill_null(0),
            length.fill_null(0),
            (pl.lit(rows["decision"] == "invalid") | (length.is_null() & is_json)).alias(REWRITE),
        ]

    def plan(self, rows: pl.DataFrame, *, added: bool) -> Plan:
        """The plan for these rows of decisions, in their order. With `added`, the records gain `ADDED_COLUMNS`."""
        holding_records = [number for number, entry in enumerate(self._entries) if entry.records]
        # The format and the schema of `admitted/` depend on all of a run's tables, whichever rows are read.
        needs_every_file = added and any(self._entries[number].is_table for number in holding_records)
        numbers = holding_records if needs_every_file else self._file_numbers(rows)
        self._prepare(numbers)
        records = rows.select(
            pl.col("source").cast(self._sources),
            pl.col("row").cast(pl.UInt32),
            *(ADDED_COLUMNS if added else ()),
        )
        if not all(self._entries[number].is_table for number in numbers):
            records = records.with_columns(self._byte_ranges(records, rows))
        plan = make_plan(records, self._origins, self._settings.input)
        return plan if needs_every_file else plan.part(plan.rows)
