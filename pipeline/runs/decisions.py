"""Writing and reading the files in `decisions/`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil

import polars as pl

from pipeline import storage
from pipeline.config.policy import Policy
from pipeline.engines.protocol import Progress
from pipeline.runs.file_names import FileNames
from pipeline.runs.folder import RunFolder
from pipeline.runs.format_1 import missing_columns
from pipeline.runs.manifest import InputEntry, StoredFile
from pipeline.runs.payload.plan import by_source
from pipeline.sources import parquet
from pipeline.sources.tasks import LENGTH, OFFSET
from pipeline.stages.columns import is_coded
from pipeline.stages.decisions_table import decisions_table
from pipeline.vocabulary import BYTE_COLUMNS

_ROWS_PER_FILE = 1 << 19
_MOST_WRITERS = 4
# From about here on, what PyArrow saves in writing outweighs the time that it takes to import.
_WORTH_PYARROW = 400_000


def write_decisions(table: pl.DataFrame, path: str) -> StoredFile:
    """Write one file of decisions. Columns of codes are stored so that every reader sees plain text."""
    coded = [name for name, dtype in table.schema.items() if is_coded(dtype)]
    with storage.open_write(path) as file:
        if table.height < _WORTH_PYARROW:
            with_text = table.cast(dict.fromkeys(coded, pl.String))
            with_text.write_parquet(file, compression="zstd", compression_level=1, statistics=False)
        else:
            import pyarrow.parquet as pq

            # It writes codes without making text of each. Without the Arrow schema, they are read back as text.
            pq.write_table(
                table.to_arrow(),
                file,
                compression="zstd",
                compression_level=1,
                store_schema=False,
                write_statistics=False,
                use_dictionary=[*coded, *table.select(pl.selectors.float()).columns],
                # Rows, offsets and group numbers rise slowly, so their differences are quick to write and small.
                column_encoding=dict.fromkeys(table.select(pl.selectors.integer()).columns, "DELTA_BINARY_PACKED"),
            )
    return StoredFile.at(path, table.height)


def byte_columns(records: pl.DataFrame, inputs: Sequence[InputEntry]) -> pl.DataFrame:
    """`BYTE_COLUMNS`. They are null for a record that was read through a scratch file, or from a table."""
    if OFFSET not in records or records.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(BYTE_COLUMNS, pl.Int64)).clear(records.height)
    in_place = by_source([entry.in_place for entry in inputs], pl.Boolean)
    columns = zip((OFFSET, LENGTH), BYTE_COLUMNS, strict=True)
    return records.select(pl.when(in_place).then(own).cast(pl.Int64).alias(public) for own, public in columns)


def write_decision_part(records: pl.DataFrame, policy: Policy, inputs: Sequence[InputEntry], path: str) -> StoredFile:
    """Write some of a job's decided records as one file."""
    return write_decisions(decisions_table(records, policy, coded=True).hstack(byte_columns(records, inputs)), path)


def write_decision_files(
    records: pl.DataFrame, policy: Policy, inputs: Sequence[InputEntry], names: FileNames, progress: Progress
) -> tuple[StoredFile, ...]:
    """Write a job's decided records. Even with none there is a file, so that the columns are known."""

    def write(number: int) -> StoredFile:
        part = records.slice(number * _ROWS_PER_FILE, _ROWS_PER_FILE)
        return write_decision_part(part, policy, inputs, names.path(number, "parquet"))

    count = ceil(records.height / _ROWS_PER_FILE) or 1
    progress("Writing decisions", 0)
    files = []
    # PyArrow writes a file on one core.
    with ThreadPoolExecutor(min(pl.thread_pool_size(), _MOST_WRITERS)) as writers:
        for file in writers.map(write, range(count)):
            files.append(file)
            progress("Writing decisions", len(files) / count)
    return tuple(files)


def scan_decisions(run: RunFolder) -> pl.LazyFrame:
    """A run's decisions in arrival order. The files of a series or a spool may differ in their kept fields."""
    decisions = pl.concat(map(parquet.scan, run.files("decisions")), how="diagonal_relaxed")
    return decisions.with_columns(pl.sql_expr(sql).alias(name) for name, sql in missing_columns(run.manifest).items())
