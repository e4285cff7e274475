"""One task's share of the JSON input, as raw columns. Runs in worker processes, so it leaves Polars out."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate, chain, islice, repeat
from types import ModuleType
from typing import IO, Any, NamedTuple

from pipeline import storage
from pipeline.errors import Refused
from pipeline.sources import importers
from pipeline.sources.files import BLOCK, InputFile, suffixes
from pipeline.sources.json.documents import as_lines, values
from pipeline.sources.json.lines import Record, scan_lines
from pipeline.sources.json.nesting import TOO_DEEP, is_too_deep, may_be_too_deep
from pipeline.sources.json.packing import Packed
from pipeline.sources.json.text import (
    CHUNK,
    Layout,
    Unreadable,
    encode,
    layout_of,
    line_chunks,
)
from pipeline.sources.pieces import LENGTH, OFFSET, REWRITE, Piece, Report, Task
from pipeline.sources.request import Request, extract
from pipeline.sources.spans import Hashing, Span
from pipeline.vocabulary import ADDED_COLUMNS, SOURCE_ENDING

_SIGNS_OF_A_RECORD = {"trajectory_id", "termination_reason", "reward", "task_id", "group_id"}
# More than one record, so that a malformed first one doesn't hide the format.
_RECOGNISED_BY = 3
# Records whose values, as Python objects, stay in the processor's cache.
_PACKED_TOGETHER = 4096

# A record's number, its fields, its text as one line, and the ending that its importer gives it.
Parsed = tuple[int, Record, bytes, str | None]


class Collector:
    """Gathers raw columns. Records that can't be copied from their own file later go to a spool of JSON lines."""

    def __init__(self, request: Request, spool: str | None, files: ExitStack) -> None:
        self.request, self.spool_path, self._files = request, spool, files
        self.height = self._spooled = self._loose_height = 0
        self._loose: dict[str, list[Any]] = {}
        self._packed: list[Packed] = []
        self._spool: IO[bytes] | None = None

    def spool(self, text: bytes) -> int:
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
            self._padded(name).extend(column)
        self.height, self._loose_height = self.height + len(records), self._loose_height + len(records)
        if self._loose_height >= _PACKED_TOGETHER:
            self.packed()

    def _padded(self, name: str) -> list[Any]:
        column = self._loose.setdefault(name, [])
        column.extend(repeat(None, self._loose_height - len(column)))
        return column

    def packed(self) -> list[Packed]:
        if self._loose_height:
            self._packed.append(Packed({name: self._padded(name) for name in self._loose}, self._loose_height))
        self._loose, self._loose_height = {}, 0
        return self._packed

    def add_lines(self, chunks: Iterable[tuple[int, bytes]]) -> int:
        """From runs of lines, each with its offset in their blob. Returns the number of lines, blank ones too."""
        count = 0
        for offset, chunk in chunks:
            lines = scan_lines(chunk, self.request)
            rows, offsets = map((count + 1).__add__, lines.numbers), map(offset.__add__, lines.starts)
            self.add(lines.records, {"row": rows, OFFSET: offsets, LENGTH: lines.lengths})
            count += lines.total
        return count

    def spool_lines(self, chunks: Iterable[bytes]) -> None:
        self.add_lines((self.spool(chunk), chunk) for chunk in chunks)

    def add_parsed(self, parsed: Iterable[Parsed]) -> None:
        for chunk in _chunks(parsed):
            rows, records, texts, endings = zip(*chunk, strict=True)
            joined = b"".join(texts)
            if may_be_too_deep(joined):
                records = tuple(Unreadable(TOO_DEEP) if is_too_deep(text) else record for _, record, text, _ in chunk)
            offsets = accumulate(map(len, texts[:-1]), initial=self.spool(joined))
            lengths = map(bytes.rfind, texts, repeat(b"}"))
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
    if all(isinstance(only.get(name), dict) and "0" in only[name] for name in ("termination_reason", "reward")):
        raise Refused(f"{file.source} holds columns, not records. In pandas, save it with to_json(orient='records').")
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
        report.lines = collector.add_lines(line_chunks(file, stream, span.start, span.end))
        return
    layout, importer, found, passed_over = _recognise(file, stream, request)
    if passed_over:
        report.passed_over = passed_over
    elif importer is not None:
        report.format, report.blob = importer.NAME, collector.spool_path
        context = importers.Context(file, found, request)
        collector.add_parsed(_imported(importer, context, payload=collector.spool_path is not None))
        report.notes, report.passed_over, report.beside = context.notes, context.passed_over, context.beside.hashes
    elif layout != "lines":
        report.format, report.blob = "json", collector.spool_path
        collector.spool_lines(as_lines(file, stream, layout))
    elif file.compressed:
        report.blob = collector.spool_path
        collector.spool_lines(chunk for _, chunk in line_chunks(file, stream, 0, None))
    else:
        collector.add_lines(line_chunks(file, stream, 0, file.size))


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
    return Piece(reports, collector.packed())
