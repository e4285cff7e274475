"""One task's share of the Parquet and CSV input, as raw columns."""

import polars as pl

from pipeline import storage
from pipeline.sources import parquet, raw
from pipeline.sources.request import Request
from pipeline.sources.spans import Span, hash_blocks
from pipeline.sources.tasks import FileSummary, ScanResult, ScanTask

_MANY_FILES = 16
_ROW_GROUP_BYTES = 16 << 20


def _scan_one(span: Span, request: Request, scratch: str) -> ScanResult:
    file, blob, details = span.file, span.file.path, {}
    if file.kind == "csv":
        from pipeline.sources.csv.files import to_parquet  # Brings in PyArrow.

        blob, details = scratch, to_parquet(file, request, scratch)
    frame = parquet.read_parquet(blob, file.source, request)
    if details:
        unset = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        frame = frame.with_columns(detail=unset.scatter(list(details), list(details.values())))
    return ScanResult([FileSummary(span.number, file.kind, blob, frame.height, block_hashes=hash_blocks(span))], frame)


def _scan_together(task: ScanTask) -> ScanResult | None:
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
        with storage.open_write(task.scratch) as scratch:
            table.drop("@path").write_parquet(
                scratch, compression="uncompressed", statistics=False, row_group_size=rows_a_group
            )
    summaries, first_row = [], 0
    for span in task.spans:
        count = counts.get(span.file.path, 0)
        summaries.append(
            FileSummary(span.number, "parquet", task.scratch, count, first_row, block_hashes=hash_blocks(span))
        )
        first_row += count
    rows = table.select(row=pl.int_range(1, pl.len() + 1, dtype=pl.UInt32).over("@path"))
    return ScanResult(summaries, rows.with_columns(**raw.from_table(table, task.request)))


def scan_tables(task: ScanTask) -> list[ScanResult]:
    if len(task.spans) >= _MANY_FILES and task.spans[0].file.kind == "parquet" and (piece := _scan_together(task)):
        return [piece]
    return [_scan_one(span, task.request, f"{task.scratch}-{span.number}") for span in task.spans]
