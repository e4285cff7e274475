"""One task's share of the JSON input, as raw columns. Runs in worker processes, so it leaves Polars out."""

import io
from contextlib import ExitStack

from pipeline.sources.json.collector import ColumnCollector
from pipeline.sources.json.documents import as_lines
from pipeline.sources.json.recognition import import_file, recognise
from pipeline.sources.json.text import line_chunks
from pipeline.sources.spans import HashingReader, Span
from pipeline.sources.tasks import FileSummary, ScanResult, ScanTask


def _read(span: Span, stream: io.BufferedIOBase, collector: ColumnCollector, summary: FileSummary) -> None:
    file = span.file
    if span.start or span.end < file.size:  # Only plain JSON Lines are read in parts.
        summary.lines = collector.add_lines(line_chunks(file, stream, span.start, span.end))
        return
    found = recognise(file, stream, collector.request)
    if found.passed_over:
        summary.passed_over = found.passed_over
    elif found.importer is not None:
        import_file(file, found.importer, found.values, collector, summary)
    elif found.layout != "lines":
        summary.format = "json"
        summary.copy_from = collector.scratch
        collector.add_lines_through_scratch(as_lines(file, stream, found.layout))
    elif file.compressed:
        summary.copy_from = collector.scratch
        collector.add_lines_through_scratch(chunk for _, chunk in line_chunks(file, stream, 0, None))
    else:
        summary.lines = collector.add_lines(line_chunks(file, stream, 0, file.size))


def scan_json(task: ScanTask) -> ScanResult:
    """Read a task's spans of JSON, hashing them on the way."""
    summaries = []
    with ExitStack() as open_files:
        collector = ColumnCollector(task.request, task.scratch if task.payload else None, open_files)
        for span in task.spans:
            summary = FileSummary(span.number, "jsonl", span.file.path)
            collector.begin(span.file, summary)
            height_before = collector.height
            with HashingReader(span) as reader, span.file.open(reader) as stream:
                _read(span, stream, collector, summary)
                summary.block_hashes = reader.block_hashes()
            summary.records = collector.height - height_before
            summaries.append(summary)
    return ScanResult(summaries, collector.columns())
