"""Gathering one task's raw columns from JSON records."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import accumulate, repeat
from typing import IO, Any, NamedTuple

from pipeline import storage
from pipeline.sources.files import InputFile
from pipeline.sources.folder_fields import add_to_record
from pipeline.sources.json.lines import Places, decoder_for, scan_lines
from pipeline.sources.json.nesting import TOO_DEEP, is_too_deep, may_be_too_deep
from pipeline.sources.json.packing import PackedColumns
from pipeline.sources.json.text import CHUNK, Unreadable
from pipeline.sources.measures.records import measure_records
from pipeline.sources.raw_dicts import extract
from pipeline.sources.request import Request
from pipeline.sources.tasks import LENGTH, OFFSET, REWRITE, FileSummary
from pipeline.vocabulary import ADDED_COLUMNS, GLOBAL_ID, SOURCE_ENDING, Record

# Records whose values, as Python objects, stay in the processor's cache.
_PACKED_TOGETHER = 4096


class ImportedRecord(NamedTuple):
    """A record that an importer made."""

    row: int
    record: Record | Unreadable
    # The record as one line, or empty if nothing will be copied.
    text: bytes
    # The ending that its tool gives its termination reason.
    ending: str | None
    # Whether its id is unique in the world.
    has_global_id: bool


def _in_chunks(imported: Iterable[ImportedRecord]) -> Iterator[list[ImportedRecord]]:
    chunk = []
    size = 0
    for each in imported:
        chunk.append(each)
        size += len(each.text) + 1024
        if size >= 4 * CHUNK:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


def _no_places() -> Places:
    return Places(array("q"), array("q"), array("q"))


class ColumnCollector:
    """Gathers raw columns. Records that can't be copied from their own file later go to a scratch file of lines."""

    def __init__(self, request: Request, scratch: str | None, open_files: ExitStack) -> None:
        """With no `scratch` path, such records are not written anywhere."""
        self.request = request
        self.scratch = scratch
        self.height = 0
        self._open_files = open_files
        self._scratch_file: IO[bytes] | None = None
        self._scratch_size = 0
        self._packed: list[PackedColumns] = []
        self._unpacked: dict[str, list[Any]] = {}
        self._unpacked_places = _no_places()
        self._unpacked_height = 0
        self._decoder = decoder_for(request)
        self._folder_fields: dict[str, Any] = {}
        self._summary: FileSummary

    def begin(self, file: InputFile, summary: FileSummary) -> None:
        """Say which file the next records are from. `summary` is told which of its folder fields they lack."""
        folder_fields = dict(file.folder_fields)
        if folder_fields.keys() != self._folder_fields.keys():
            self._decoder = decoder_for(self.request, folder_fields)
        self._folder_fields = folder_fields
        self._summary = summary

    def add_lines(self, chunks: Iterable[tuple[int, bytes]]) -> int:
        """Add runs of lines, each with its offset in its file. Returns the number of lines, blank ones too."""
        count = 0
        for offset, chunk in chunks:
            lines = scan_lines(chunk, self._decoder, count + 1, offset)
            self._add(lines.records, lines.places, {})
            count += lines.total
        return count

    def add_lines_through_scratch(self, chunks: Iterable[bytes]) -> None:
        """Add runs of lines that lie in no file as they are."""
        self.add_lines((self._write_scratch(chunk), chunk) for chunk in chunks)

    def add_imported(self, imported: Iterable[ImportedRecord]) -> None:
        """Add an importer's records."""
        for chunk in _in_chunks(imported):
            rows, records, texts, endings, global_ids = zip(*chunk, strict=True)
            joined = b"".join(texts)
            if may_be_too_deep(joined):
                records = tuple(Unreadable(TOO_DEEP) if is_too_deep(each.text) else each.record for each in chunk)
            offsets = accumulate(map(len, texts[:-1]), initial=self._write_scratch(joined))
            lengths = map(bytes.rfind, texts, repeat(b"}"))
            places = Places(array("q", rows), array("q", offsets), array("q", lengths))
            known: dict[str, Iterable[Any]] = {}
            if any(endings):
                known[SOURCE_ENDING] = endings
            if any(global_ids):
                known[GLOBAL_ID] = global_ids
            self._add(list(records), places, known)

    def columns(self) -> list[PackedColumns]:
        """All that has been added, in order."""
        self._pack()
        return self._packed

    def _write_scratch(self, text: bytes) -> int:
        """Returns where the text begins."""
        if self.scratch is not None:
            if self._scratch_file is None:
                self._scratch_file = self._open_files.enter_context(storage.open_write(self.scratch))
            self._scratch_file.write(text)
        offset = self._scratch_size
        self._scratch_size += len(text)
        return offset

    def _add(self, records: list[Any], places: Places, known: dict[str, Iterable[Any]]) -> None:
        """Add the requested columns of some records, and the columns already `known` of them."""
        if Unreadable in set(map(type, records)):
            known["detail"] = [record.detail if isinstance(record, Unreadable) else None for record in records]
            records = [{} if isinstance(record, Unreadable) else record for record in records]
        keys = set().union(*records)
        if not all(records) or not keys.isdisjoint(ADDED_COLUMNS):
            known[REWRITE] = [not record or not record.keys().isdisjoint(ADDED_COLUMNS) for record in records]
        if self._folder_fields:
            records = self._with_folder_fields(records, keys)
            keys.update(self._folder_fields)
        columns = extract(records, self.request, keys)
        columns |= measure_records(records, self.request, keys, disposable=True)
        for name, column in (columns | known).items():
            self._padded(name).extend(column)
        for gathered, more in zip(self._unpacked_places, places, strict=True):
            gathered.extend(more)
        self.height += len(records)
        self._unpacked_height += len(records)
        if self._unpacked_height >= _PACKED_TOGETHER:
            self._pack()

    def _with_folder_fields(self, records: list[Any], keys: set[str]) -> list[Any]:
        fields = self._folder_fields
        lacked = {name: fields[name] for name in fields if None in map(dict.get, records, repeat(name))}
        self._summary.lacked_fields |= lacked
        if keys.isdisjoint(fields):
            return [record | fields for record in records]
        self._summary.has_folder_keys = True
        return [add_to_record(record, lacked) for record in records] if lacked else records

    def _padded(self, name: str) -> list[Any]:
        """A column that is not yet packed, with a null for each record that lacked it."""
        column = self._unpacked.setdefault(name, [])
        column.extend(repeat(None, self._unpacked_height - len(column)))
        return column

    def _pack(self) -> None:
        if self._unpacked_height:
            columns = {name: self._padded(name) for name in self._unpacked}
            places = dict(zip(("row", OFFSET, LENGTH), self._unpacked_places, strict=True))
            self._packed.append(PackedColumns(columns | places, self._unpacked_height))
        self._unpacked = {}
        self._unpacked_places = _no_places()
        self._unpacked_height = 0
