"""One task's share of the JSON input, as raw columns. Runs in worker processes, so it leaves Polars out."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate, chain, islice, repeat
from types import ModuleType
from typing import IO, Any, NamedTuple

from pipeline import storage
from pipeline.errors import Refused
from pipeline.sources import importers
from pipeline.sources.files import BLOCK, InputFile, suffixes
from pipeline.sources.json_lines import Record, scan_lines
from pipeline.sources.json_text import (
    CHUNK,
    Layout,
    Unreadable,
    as_record,
    documents,
    encode,
    layout_of,
    line_chunks,
    values,
)
from pipeline.sources.nesting import TOO_DEEP, is_too_deep, may_be_too_deep
from pipeline.sources.pieces import LENGTH, OFFSET, REWRITE, Piece, Report, Task, pack
from pipeline.sources.request import Request, extract
from pipeline.sources.spans import Hashing, Span
from pipeline.vocabulary import ADDED_COLUMNS, SOURCE_ENDING

_LINE_BREAK = re.compile(r"[\r\n]\s*")
_SIGNS_OF_A_RECORD = {"trajectory_id", "termination_reason", "reward", "task_id", "group_id"}
# More than one record, so that a malformed first one doesn't hide the format.
_RECOGNISED_BY = 3

# A record's number, its fields, its text as one line, and the ending that its importer gives it.
Parsed = tuple[int, Record, bytes, str | None]


class Collector:
    """Gathers raw columns. Records that can't be copied from their own file later go to a spool of JSON lines."""

    def __init__(self, request: Request, spool: str | None, files: ExitStack) -> None:
        self.request, self.spool_path, self._files = request, spool, files
        self.columns: dict[str, list[Any]] = {}
        self.height = self._spooled = 0
        self._spool: IO[bytes] | None = None

    def spool(self, text: bytes | bytearray) -> int:
        if self.spool_path is not None:
            self._spool = self._spool or self._files.enter_context(storage.open_write(self.spool_path))
            self._spool.write(text)
        self._spooled += len(text)
        return self._spooled - len(text)

    def add(self, records: list[Any], given: dict[str, Iterable[Any]]) -> None:
        if Unreadable in set(map(type, records)):
            given["detail"] = [record.detail if isinstance(record, Unreadable) else None for record in records]
            records = [{} if isinstance(record, Unreadable) else record for record in records]
        keys = set().union(*records)
        if not (keys.isdisjoint(ADDED_COLUMNS) and all(records)):
            given[REWRITE] = [not (record and record.keys().isdisjoint(ADDED_COLUMNS)) for record in records]
        for name, column in (extract(records, self.request, keys) | given).items():
            self.padded(name).extend(column)
        self.height += len(records)

    def padded(self, name: str) -> list[Any]:
        column = self.columns.setdefault(name, [])
        column.extend(repeat(None, self.height - len(column)))
        return column

    def add_lines(self, span: Span, stream: io.BufferedIOBase) -> int:
        """Returns the number of lines, blank ones too."""
        file, count = span.file, 0
        for offset, chunk in line_chunks(file, stream, span.start, None if file.compressed else span.end):
            lines = scan_lines(chunk, self.request)
            base = self.spool(chunk) if file.compressed else offset
            rows, offsets = map((count + 1).__add__, lines.numbers), map(base.__add__, lines.starts)
            self.add(lines.records, {"row": rows, OFFSET: offsets, LENGTH: lines.lengths})
            count += lines.total
        return count

    def add_parsed(self, parsed: Iterable[Parsed]) -> None:
        for chunk in _chunks(parsed):
            rows, records, texts, endings = zip(*chunk, strict=True)
            lengths, joined = list(map(len, texts)), b"".join(texts)
            if may_be_too_deep(joined):
                records = tuple(Unreadable(TOO_DEEP) if is_too_deep(text) else record for _, record, text, _ in chunk)
            offsets = accumulate(lengths[:-1], initial=self.spool(joined))
            given: dict[str, Iterable[Any]] = {"row": rows, OFFSET: offsets, LENGTH: lengths}
            self.add(list(records), given | ({SOURCE_ENDING: endings} if any(endings) else {}))


def _chunks(parsed: Iterable[Parsed]) -> Iterator[Sequence[Parsed]]:
    chunk, size = [], 0
    for item in parsed:
        chunk.append(item)
        size += len(item[2]) + 1024
        if size >= 4 * CHUNK:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class _Opened(NamedTuple):
    layout: Layout
    importer: ModuleType | None
    values: Iterator[tuple[int, Record]]
    passed_over: str | None = None


def _is_side_file(file: InputFile, head: list[tuple[int, Record]], request: Request) -> bool:
    """A lone object in a folder's .json file, with nothing of a rollout about it: a config or a summary."""
    if suffixes(file.path)[0] != "json" or len(head) != 1 or not isinstance(only := head[0][1], dict):
        return False
    if not _SIGNS_OF_A_RECORD.isdisjoint(extract([only], request)):
        return False
    for key, inner in only.items():
        first = inner[0] if isinstance(inner, list) and inner else None
        if isinstance(first, dict) and "reward" in extract([first], request):
            raise Refused(
                f"{file.source} is one object, with rollouts inside it under {key!r}. Save that list alone, as an "
                "array or JSON Lines; if it only repeats other files, leave it out of input.path."
            )
    return not file.named


def _recognise(file: InputFile, stream: io.BufferedIOBase, request: Request) -> _Opened:
    if importer := importers.for_name(file, request.format):
        return _Opened("objects", importer, iter(()))
    layout = layout_of(file, stream.read(CHUNK))
    found, head, objects = values(file, stream, layout, importers.LONG_LISTS), [], []
    try:
        for row, value in islice(found, 100):
            head.append((row, value))
            if isinstance(value, dict):
                objects.append(value)
            if len(objects) == _RECOGNISED_BY:
                break
    except Refused:
        if not importers.for_damaged(file, request.format):
            raise
        head = []
    if not head and (importer := importers.for_damaged(file, request.format)):
        return _Opened(layout, importer, iter([(1, Unreadable("it is cut off, or is not JSON"))]))
    importer = importers.recognise(objects, request)
    if importer is None and layout != "array" and _is_side_file(file, head, request):
        return _Opened(layout, None, found, "not a rollout: one object, with no id, reason or reward")
    return _Opened(layout, importer or importers.for_format(request.format), chain(head, found))


def is_plain_lines(file: InputFile, request: Request) -> bool:
    """Whether several tasks can each read a part of this file."""
    if file.kind != "json" or file.compressed or importers.for_name(file, request.format):
        return False
    with file.open() as stream:
        if layout_of(file, stream.read(CHUNK)) != "lines":
            return False
        # A first line this long is likely the whole file, which is not worth parsing twice.
        stream.seek(0)
        if len(stream.readline(BLOCK)) == BLOCK:
            return False
        stream.seek(0)
        return _recognise(file, stream, request).importer is None


def _imported(importer: ModuleType, context: importers.Context, *, payload: bool) -> Iterator[Parsed]:
    # The tool's table is about the tool's reasons, not those in a field that the user chose instead.
    own_reasons = context.request.paths.get("termination_reason") == ("termination_reason",)
    for row, record, ending in importer.read(context):
        try:
            text = encode(record) + b"\n" if payload else b""
        except RecursionError:
            record, text = Unreadable(TOO_DEEP), b""
        yield row, record, text, ending if own_reasons else None


def _read(span: Span, stream: io.BufferedIOBase, collector: Collector, report: Report) -> None:
    file, request = span.file, collector.request
    if span.start or span.end < file.size:
        report.lines = collector.add_lines(span, stream)
        return
    layout, importer, found, passed_over = _recognise(file, stream, request)
    if passed_over:
        report.passed_over = passed_over
    elif importer is not None:
        report.format, report.blob = importer.NAME, collector.spool_path
        context = importers.Context(file, found, request)
        collector.add_parsed(_imported(importer, context, payload=collector.spool_path is not None))
        report.notes, report.passed_over, report.beside = context.notes, context.passed_over, context.beside.hashes
    elif layout == "lines":
        report.blob = collector.spool_path if file.compressed else file.path
        collector.add_lines(span, stream)
    else:
        report.format, report.blob = "json", collector.spool_path
        collector.add_parsed(
            (row, as_record(value), _LINE_BREAK.sub("", text).encode() + b"\n", None)
            if "\n" in text or "\r" in text
            else (row, as_record(value), text.encode() + b"\n", None)
            for row, (value, text) in enumerate(documents(file, stream, layout), 1)
        )


def scan_json(task: Task) -> Piece:
    reports = []
    with ExitStack() as files:
        collector = Collector(task.request, task.spool if task.payload else None, files)
        for span in task.spans:
            before, report = collector.height, Report(span.number, "jsonl", span.file.path)
            with Hashing(span) as raw, span.file.open(raw) as stream:
                _read(span, stream, collector, report)
                report.records, report.block_hashes = collector.height - before, raw.block_hashes()
            reports.append(report)
    return Piece(reports, {name: pack(collector.padded(name)) for name in collector.columns})
