"""One task's share of the Parquet and CSV input, as raw columns."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from pipeline import storage
from pipeline.errors import Refused
from pipeline.sources import parquet, parquet_files, raw
from pipeline.sources.csv.files import to_parquet
from pipeline.sources.field_types import with_common_types
from pipeline.sources.files import InputFile
from pipeline.sources.folder_fields import add_to_table
from pipeline.sources.measures.tables import measure_table, measured_fields
from pipeline.sources.request import Request, fields_on
from pipeline.sources.spans import Span, hash_blocks
from pipeline.sources.tasks import FileSummary, ScanResult, ScanTask

_MANY_FILES = 16
_ROW_GROUP_BYTES = 16 << 20
_ROW_NUMBER = pl.int_range(1, pl.len() + 1, dtype=pl.UInt32)
_PATH = "@path"


def _note_folder_fields(rows: pl.DataFrame, file: InputFile, summary: FileSummary) -> None:
    for name, value in file.folder_fields:
        summary.has_folder_keys |= name in rows
        if name not in rows or rows[name].has_nulls():
            summary.lacked_fields[name] = value


def _measures(copy_from: str, fields: list[str], file: InputFile, request: Request) -> list[pl.Series]:
    """The token checks and measures, for which the payload is read in parts. With none to make, it is not read."""
    wanted = measured_fields(request, fields)
    parts = []
    for payload in parquet_files.frames(copy_from, wanted) if wanted else ():
        measured = measure_table(add_to_table(payload, [dict(file.folder_fields)]), request)
        parts.append(payload.select(row=_ROW_NUMBER).with_columns(**measured))
    return pl.concat(with_common_types(parts), how="diagonal").drop("row").get_columns() if parts else []


def _scan_one(span: Span, request: Request, scratch: str) -> ScanResult:
    file = span.file
    copy_from = file.path
    details = {}
    if file.kind == "csv":
        copy_from = scratch
        details = to_parquet(file, request, scratch)
    with parquet.reading(file.source):
        if file.kind == "parquet" and not parquet_files.polars_can_read(file.path, file.source):
            copy_from = scratch
            parquet_files.rewrite_for_polars(file.path, scratch)
        table = parquet.scan(copy_from)
        fields = table.collect_schema().names()
        wanted = fields_on([*request.column_paths, *request.flat_components, *dict(file.folder_fields)], fields)
        narrow = table.select(pl.selectors.by_name(wanted), _ROW_NUMBER.alias("@row")).collect()
        measures = _measures(copy_from, fields, file, request)
    summary = FileSummary(span.number, file.kind, copy_from, narrow.height, block_hashes=hash_blocks(span))
    _note_folder_fields(narrow, file, summary)
    columns = raw.from_table(add_to_table(narrow, [dict(file.folder_fields)]), request)
    if details:
        no_details = pl.repeat(None, narrow.height, dtype=pl.String, eager=True)
        columns["detail"] = no_details.scatter(list(details), list(details.values()))
    return ScanResult([summary], pl.DataFrame({"row": narrow["@row"], **columns}).hstack(measures))


def _read_together(spans: Sequence[Span]) -> pl.DataFrame | None:
    """Parquet files as one table, with each row's path. None unless they are all sound and alike."""
    paths = [span.file.path for span in spans]
    try:
        with parquet.reading("The input"):
            if not all(parquet_files.polars_can_read(path, path) for path in paths):
                return None
            table = parquet.scan(paths, include_file_paths=_PATH).collect()
    except Refused:
        return None
    return table if set(table[_PATH].unique()) <= set(paths) else None


def _scan_together(task: ScanTask, table: pl.DataFrame) -> ScanResult:
    """Many small Parquet files get one scratch file, so that the second pass doesn't open each again."""
    counts = dict(table[_PATH].value_counts().iter_rows())
    row_numbers = table.select(row=_ROW_NUMBER.over(_PATH))
    table = table.drop(_PATH)
    if task.payload:
        group_rows = max(table.height * _ROW_GROUP_BYTES // int(table.estimated_size() + 1), 1)
        with storage.open_write(task.scratch) as scratch:
            table.write_parquet(scratch, compression="uncompressed", statistics=False, row_group_size=group_rows)
    summaries = []
    first_row = 0
    for span in task.spans:
        count = counts.get(span.file.path, 0)
        summary = FileSummary(span.number, "parquet", task.scratch, count, first_row, block_hashes=hash_blocks(span))
        _note_folder_fields(table.slice(first_row, count), span.file, summary)
        summaries.append(summary)
        first_row += count
    file_of_row = pl.Series(np.repeat(np.arange(len(summaries)), [summary.records for summary in summaries]))
    table = add_to_table(table, [dict(span.file.folder_fields) for span in task.spans], file_of_row)
    columns = raw.from_table(table, task.request) | measure_table(table, task.request)
    return ScanResult(summaries, row_numbers.with_columns(**columns))


def scan_tables(task: ScanTask) -> list[ScanResult]:
    """Read a task's Parquet or CSV files."""
    if len(task.spans) >= _MANY_FILES and task.spans[0].file.kind == "parquet":
        table = _read_together(task.spans)
        if table is not None:
            return [_scan_together(task, table)]
    return [_scan_one(span, task.request, f"{task.scratch}-{span.number}") for span in task.spans]
