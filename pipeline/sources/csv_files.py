"""CSV and TSV files become Parquet, which the rest of the job reads like any other."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from tempfile import SpooledTemporaryFile

import polars as pl
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.errors import Refused
from pipeline.sources.csv_header import SEARCHED_LINES, Header, find_header
from pipeline.sources.csv_types import ColumnTypes
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile
from pipeline.sources.request import Request
from pipeline.vocabulary import FIELDS

_CHUNK_BYTES = 8 << 20
_CUT_OFF = ["cut off"]
csv.field_size_limit(MAX_RECORD_BYTES)


class _Rows:
    """A file's records as frames of text. A record of the wrong width is all null, with its fault in `details`."""

    def __init__(self, file: InputFile, stream: io.BufferedIOBase, request: Request) -> None:
        self.file, self.count, self.size = file, 0, 0
        self.details: dict[int, str] = {}
        encoding = "utf-8-sig" if request.encoding == "utf-8" else request.encoding
        lines = self._lines(io.TextIOWrapper(stream, encoding, newline=""))  # type: ignore[arg-type]
        head = list(islice(lines, SEARCHED_LINES))
        known = {*FIELDS, *(path for paths in request.paths.values() for path in paths)}
        known |= {path.partition(".")[0] for path in known}
        self.header = find_header(file.source, head, known) if "".join(head).strip() else Header(0, ",", [])
        body = chain(head[self.header.lines :], lines)
        self.records = self._records(body)

    def _records(self, lines: Iterator[str]) -> Iterator[list[str]]:
        reader, lines_before = csv.reader(lines, delimiter=self.header.delimiter, strict=True), 0
        try:
            for row in reader:
                yield row
                lines_before = reader.line_num
        except csv.Error as error:
            # An open quote that reaches over several lines may have swallowed other records.
            if "end of data" not in str(error) or reader.line_num > lines_before + 1:
                raise
            yield _CUT_OFF

    def _lines(self, text: io.TextIOWrapper) -> Iterator[str]:
        while line := text.readline(MAX_RECORD_BYTES):
            if len(line) == MAX_RECORD_BYTES:
                raise self.file.too_large(f"after record {self.count:,}")
            self.size += len(line)
            yield line

    def _fitted(self, row: list[str]) -> list[str]:
        width = len(self.header.names)
        named = max(index for index, name in enumerate(self.header.names) if name) + 1
        if row is _CUT_OFF:
            self.details[self.count] = "it is cut off inside a quoted cell"
            return [""] * width
        if len(row) >= named and not any(row[width:]):
            return (row + [""] * width)[:width]
        self.details[self.count] = f"it has {len(row)} cells, and the header has {width}"
        return [""] * width

    def frames(self) -> Iterator[pl.DataFrame]:
        names = self.header.names
        columns = [name or f"column_{index}" for index, name in enumerate(names, 1)]
        while names:
            rows, full = [], self.size + _CHUNK_BYTES
            for row in self.records:
                if (row and row[0].strip()) or "".join(row).strip():
                    rows.append(row if len(row) == len(names) and row is not _CUT_OFF else self._fitted(row))
                    self.count += 1
                    if self.size > full:
                        break
            if not rows:
                return
            text = pl.DataFrame(
                dict(zip(columns, zip(*rows, strict=True), strict=True)), schema=dict.fromkeys(columns, pl.String)
            )
            yield text.select(pl.all().replace("", None))


def to_parquet(file: InputFile, request: Request, target: str) -> dict[int, str]:
    """Write a CSV file's records to `target`, typed. Returns why each unreadable one is, by position."""
    with file.open() as stream, SpooledTemporaryFile(8 * _CHUNK_BYTES) as held:
        sizes = []
        try:
            rows = _Rows(file, stream, request)
            types = ColumnTypes(file.source, rows.header, request)
            # A column's type is known only once all its values have been seen.
            for text in rows.frames():
                types.observe(text)
                sizes.append(held.write(text.write_ipc_stream(None).getbuffer()))
        except UnicodeError:
            raise Refused(
                f"{file.source} is not {request.encoding} text. Save it as CSV UTF-8, or name its encoding, "
                "as in input.encoding=cp1252 or input.encoding=utf-16."
            ) from None
        except csv.Error as error:
            raise Refused(
                f"{file.source} has broken quoting in record {rows.count + 1:,} ({error}), so it is unclear where "
                "its records end. Close the quote, or double any quote inside a cell."
            ) from None
        held.seek(0)
        tables = (types.apply(pl.read_ipc_stream(held.read(size))).to_arrow() for size in sizes)
        first = next(tables) if sizes else pl.DataFrame(schema={"reward": pl.Null}).to_arrow()
        with storage.open_write(target) as out, pq.ParquetWriter(out, first.schema, compression="lz4") as writer:
            for table in chain([first], tables):
                writer.write_table(table)
    return rows.details
