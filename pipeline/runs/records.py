"""Fetching any of a run's records, admitted or not, from its input."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple, Self

import polars as pl

from pipeline import storage
from pipeline.engines.local import LocalEngine
from pipeline.engines.protocol import Progress, no_progress
from pipeline.errors import Refused
from pipeline.runs.decisions import scan_decisions
from pipeline.runs.file_names import FileNames
from pipeline.runs.folder import RunFolder, damage_in
from pipeline.runs.locating import Locator
from pipeline.runs.payload.admitted import Admitted, as_json_plan, write_admitted
from pipeline.runs.payload.json_reading import read_chunks
from pipeline.runs.payload.plan import FILE, Plan, in_batch_order
from pipeline.runs.workspace import Workspace
from pipeline.sources.json.text import parse
from pipeline.sources.tasks import ROW
from pipeline.vocabulary import ADDED_COLUMNS, BYTE_COLUMNS, Record, prefix_added_names

# The columns of decisions that it takes to read a record back.
LOCATION_COLUMNS = ("source", "row", *BYTE_COLUMNS, "decision")

# Consecutive records: as JSON lines, each of which ends in a newline, or as a table.
RecordChunk = list[bytes] | pl.DataFrame


class Place(NamedTuple):
    """Where a record came from: the `source` and `row` of its decision."""

    source: str
    row: int


class RecordReader:
    """Reads a run's records from its input, and refuses input that is gone or has changed.

    Keep one open for as long as records are wanted: it remembers what it has checked and converted. Threads can
    share it. It imports none of the functions that the run's settings name.
    """

    def __init__(self, run: RunFolder, progress: Progress = no_progress) -> None:
        manifest = run.manifest
        if manifest.records and not manifest.inputs:
            raise Refused(
                f"{run.path} was written by a Gate, whose records went straight to the trainer. It keeps none."
            )
        self._run = run
        self._resources = ExitStack()
        scratch = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="admit-"))
        # Worker processes would import a trainer's script again, so this engine has only threads.
        engine = self._resources.enter_context(closing(LocalEngine(processes=False)))
        self._workspace = Workspace(engine, scratch, progress)
        self._locator = Locator(run.path, manifest.inputs, manifest.settings, self._workspace)
        self._input_is_tables = all(entry.is_table for entry in manifest.inputs if entry.records)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Delete the scratch files."""
        self._resources.close()

    def _decisions_at(self, places: list[Place]) -> pl.DataFrame:
        wanted = pl.DataFrame(places, schema={"source": pl.String, "row": pl.Int64}, orient="row")
        with damage_in([self._run], pl.exceptions.PolarsError):
            decisions = scan_decisions(self._run).select(LOCATION_COLUMNS)
            candidates = decisions.filter(pl.col("row").is_in(wanted["row"].implode())).collect()
        rows = wanted.join(candidates, on=["source", "row"], how="left", maintain_order="left")
        missing = rows.filter(pl.col("decision").is_null())
        if missing.height:
            raise Refused(f"{self._run.path} has no record at {missing['source'][0]}:{missing['row'][0]}.")
        return rows

    def _json_records(self, plan: Plan) -> list[Record]:
        return [parse(line) for chunk in read_chunks(plan) for line in chunk.lines()]

    def _table_records(self, plan: Plan) -> list[Record]:
        """The records of a plan that lie in one table, in that table's own types."""
        from pipeline.runs.payload.row_groups import read_few
        from pipeline.runs.payload.table_reading import with_added_fields

        (path,) = plan.paths.values()
        return with_added_fields(read_few(path, plan.rows[ROW].to_list()), plan).to_dicts()

    def fetch(self, places: Iterable[Place]) -> list[Record | None]:
        """A few records, in the order asked for. None stands for a line that can't be read as a record."""
        places = list(places)
        if not places:
            return []
        distinct = sorted(set(places))
        rows = self._decisions_at(distinct)
        records: list[Record] = []
        with self._locator.reading(rows):
            plan = self._locator.plan(rows, added=False)
            start = 0
            for count_in_file in plan.rows[FILE].rle().struct.field("len"):
                part = plan.part(plan.rows.slice(start, count_in_file))
                records += self._table_records(part) if part.tables else self._json_records(part)
                start += count_in_file
        found = dict(zip(distinct, records, strict=True))
        unreadable = {
            place for place, decision in zip(distinct, rows["decision"], strict=True) if decision == "invalid"
        }
        return [None if place in unreadable and not found[place] else found[place] for place in places]

    def _gives_tables(self, *, added: bool) -> bool:
        return self._input_is_tables and not (added and self._run.manifest.settings.output.format == "jsonl")

    def _chunks(self, rows: pl.DataFrame, workspace: Workspace, *, added: bool) -> Iterator[RecordChunk]:
        if not self._gives_tables(added=added):
            plan = as_json_plan(self._locator.plan(rows, added=added), workspace)
            yield from (chunk.lines() for chunk in read_chunks(plan))
            return
        from pipeline.runs.payload.row_groups import read_footers
        from pipeline.runs.payload.table_reading import TableReading

        plan = self._locator.plan(rows, added=added)
        reading = TableReading(plan, read_footers(plan, workspace.engine))
        for reader in reading.readers(workspace.engine, workspace.scratch, len(reading.chunk_plans)):
            yield from (chunk.table for chunk in reader.chunks())

    def stream(self, rows: pl.DataFrame, *, added: bool = False) -> Iterator[RecordChunk]:
        """The records of these rows of decisions, in the rows' order, a chunk of bounded size at a time.

        `rows` are distinct, and have `LOCATION_COLUMNS`. If all the run's input is tables, the chunks are tables with
        one schema. Otherwise they are JSON lines, with `{}` for a line that can't be read. With `added`, the rows
        also have `ADDED_COLUMNS`, and the records are just as they would be in `admitted/`.
        """
        if rows.is_empty():
            return
        with tempfile.TemporaryDirectory(dir=self._workspace.scratch) as scratch:
            chunks = self._chunks(rows, replace(self._workspace, scratch=scratch), added=added)
            start = 0
            while start < rows.height:
                try:
                    chunk = next(chunks)
                except Exception:
                    # Whatever went wrong, an input that changed is the likelier cause.
                    self._locator.check(rows)
                    raise
                self._locator.check(rows.slice(start, len(chunk)))
                start += len(chunk)
                yield chunk

    def json_text_fields(self) -> list[str]:
        """The columns of the tables from `stream(added=True)` that are JSON text, since no one type holds them."""
        if not self._gives_tables(added=True):
            return []
        from pipeline.runs.payload.row_groups import read_footers
        from pipeline.runs.payload.table_reading import common_types

        no_rows = scan_decisions(self._run).select(*LOCATION_COLUMNS, *ADDED_COLUMNS).clear().collect()
        plan = self._locator.plan(no_rows, added=True)
        return prefix_added_names(common_types(plan, read_footers(plan, self._workspace.engine)).json_text_fields)

    def copy(self, rows: pl.DataFrame, folder: str) -> list[str]:
        """Write what `stream` gives to JSON Lines or Parquet files in a local folder. Returns them, in order."""
        os.makedirs(folder, exist_ok=True)
        names = FileNames(folder, os.urandom(4).hex())
        paths = []
        for number, chunk in enumerate(self.stream(rows)):
            paths.append(names.path(number, "jsonl" if isinstance(chunk, list) else "parquet"))
            with storage.open_write(paths[-1]) as file:
                if isinstance(chunk, list):
                    storage.write_all(file, chunk)
                else:
                    chunk.write_parquet(file, compression="lz4", statistics=False)
        return paths


def write_payload(run: RunFolder, names: FileNames, workspace: Workspace) -> Admitted:
    """Write a run's admitted records as the files of `admitted/`, by its stored decisions."""
    settings = run.manifest.settings
    with damage_in([run], pl.exceptions.PolarsError):
        decisions = scan_decisions(run).filter(pl.col("decision") == "admitted")
        rows = in_batch_order(decisions.select(*LOCATION_COLUMNS, *ADDED_COLUMNS).collect())
    locator = Locator(run.path, run.manifest.inputs, settings, workspace)
    with locator.reading(rows):
        plan = locator.plan(rows, added=True)
        return write_admitted(plan, names, settings.output.format, workspace)
