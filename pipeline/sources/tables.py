"""One task's share of the Parquet and CSV input, as raw columns."""

import polars as pl

from pipeline import storage
from pipeline.sources import parquet, raw
from pipeline.sources.pieces import Piece, Report, Task
from pipeline.sources.request import Request
from pipeline.sources.spans import Span, hash_blocks

_MANY_FILES = 16
_ROW_GROUP_BYTES = 16 << 20


def _scan_one(span: Span, request: Request, spool: str) -> Piece:
    file, blob, details = span.file, span.file.path, {}
    if file.kind == "csv":
        from pipeline.sources.csv.files import to_parquet  # Brings in PyArrow.

        blob, details = spool, to_parquet(file, request, spool)
    frame = parquet.read_parquet(blob, file.source, request)
    if details:
        unset = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        frame = frame.with_columns(detail=unset.scatter(list(details), list(details.values())))
    return Piece([Report(span.number, file.kind, blob, frame.height, block_hashes=hash_blocks(span))], frame)


def _scan_together(task: Task) -> Piece | None:
    """Join many small Parquet files into one, so that each is opened once. None unless they are all sound and alike."""
    paths = [span.file.path for span in task.spans]
    try:
        table = parquet.scan(paths, include_file_paths="@path").collect()
    except (pl.exceptions.PolarsError, OSError):
        return None
    counts = dict(table["@path"].value_counts().iter_rows())
    if not counts.keys() <= set(paths):
        return None
    if task.payload:
        rows_a_group = max(table.height * _ROW_GROUP_BYTES // int(table.estimated_size() + 1), 1)
        with storage.open_write(task.spool) as spool:
            table.drop("@path").write_parquet(
                spool, compression="uncompressed", statistics=False, row_group_size=rows_a_group
            )
    reports, first_row = [], 0
    for span in task.spans:
        count = counts.get(span.file.path, 0)
        reports.append(Report(span.number, "parquet", task.spool, count, first_row, block_hashes=hash_blocks(span)))
        first_row += count
    rows = table.select(row=pl.int_range(1, pl.len() + 1, dtype=pl.UInt32).over("@path"))
    return Piece(reports, rows.with_columns(**raw.from_table(table, task.request)))


def scan_tables(task: Task) -> list[Piece]:
    if len(task.spans) >= _MANY_FILES and task.spans[0].file.kind == "parquet" and (piece := _scan_together(task)):
        return [piece]
    return [_scan_one(span, task.request, f"{task.spool}-{span.number}") for span in task.spans]
