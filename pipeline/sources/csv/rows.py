"""A CSV or TSV file's records, as frames of text."""

import csv
import io
from codecs import BOM_UTF8, lookup
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.errors import Refused
from pipeline.sources.csv.header import SEARCHED_LINES, Header, find_header
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile
from pipeline.sources.request import Request
from pipeline.vocabulary import FIELDS

_CHUNK_BYTES = 8 << 20
_QUOTE, _CR, _LF = b'"\r\n'
csv.field_size_limit(MAX_RECORD_BYTES)


def _lines(block: bytes) -> list[str]:
    return list(map(bytes.decode, block.splitlines(keepends=True)))


def _regular_records(block: bytes, delimiter: int) -> tuple[int, int] | None:
    """The length of a block's whole records, and the delimiters in them that part cells.

    None unless every quote opens a cell, closes one or is doubled, and every line ends in LF or CRLF.
    """
    text = np.frombuffer(block, np.uint8)
    places = np.flatnonzero((text == _QUOTE) | (text == delimiter) | (text <= _CR))
    marks = text[places]
    is_quote = marks == _QUOTE
    inside = np.logical_xor.accumulate(is_quote)
    ends = np.flatnonzero((marks == _LF) & ~inside)
    if not len(ends):
        return None
    # The rest is a later block's.
    marks[ends[-1] :] = 0
    is_quote[ends[-1] :] = False
    opening = places[is_quote & inside]
    if (
        np.isin(text[opening[opening > 0] - 1], (delimiter, _LF, _QUOTE)).all()
        and np.isin(text[places[is_quote & ~inside] + 1], (delimiter, _CR, _LF, _QUOTE)).all()
        and (text[places[(marks == _CR) & ~inside] + 1] == _LF).all()
    ):
        return int(places[ends[-1]]) + 1, int(np.count_nonzero((marks == delimiter) & ~inside))
    return None


def _has_an_empty_row(table: pl.DataFrame) -> bool:
    for name in table.columns:
        table = table.filter(~pl.col(name).str.contains(r"\S").fill_null(False))
        if table.is_empty():
            return False
    return True


class Rows:
    """Reads the records below a file's header. One of the wrong width is all null, with its fault in `details`."""

    def __init__(self, file: InputFile, stream: io.BufferedIOBase, request: Request) -> None:
        self.file = file
        self.count = 0
        self.details: dict[int, str] = {}
        if lookup(request.encoding).name != "utf-8":
            stream = io.BufferedReader(
                pa.transcoding_input_stream(pa.PythonFile(stream, "r"), request.encoding, "utf-8")
            )
        self._stream = stream
        head = _lines(b"".join(islice(iter(self._line, b""), SEARCHED_LINES)).removeprefix(BOM_UTF8))
        known = {*FIELDS, *request.column_paths, *request.token_paths.values()}
        known |= {path.partition(".")[0] for path in known}
        searched = head[:SEARCHED_LINES]
        self.header = find_header(file.source, searched, known) if "".join(head).strip() else Header(0, ",", [])
        self._schema = {name or f"column_{index}": pl.String for index, name in enumerate(self.header.names, 1)}
        self._read_ahead = "".join(head[self.header.lines :]).encode()

    def _line(self) -> bytes:
        line = self._stream.readline(MAX_RECORD_BYTES)
        if len(line) == MAX_RECORD_BYTES:
            raise self.file.too_large(f"after record {self.count:,}")
        return line

    def _invalid(self, detail: str) -> list[str]:
        self.details[self.count] = detail
        return [""] * len(self._schema)

    def _fitted(self, row: list[str]) -> list[str]:
        width = len(self._schema)
        named = max(index for index, name in enumerate(self.header.names) if name) + 1
        if len(row) >= named and not any(row[width:]):
            return (row + [""] * width)[:width]
        return self._invalid(f"it has {len(row)} cells, and the header has {width}")

    def _read_carefully(self, block: bytes) -> pl.DataFrame:
        """By the standard library, which alone reports broken quoting. Reads on to the end of the last record."""
        lines = deque(_lines(block))
        rows = []
        lines_read = 0
        block_lines = len(lines)

        def from_here() -> Iterator[str]:
            while lines:
                yield lines.popleft()
                if not lines:
                    lines.extend(_lines(self._line()))

        reader = csv.reader(
            from_here(), delimiter=self.header.delimiter, skipinitialspace=self.header.spaced, strict=True
        )
        try:
            for row in reader:
                if any(map(str.strip, row)) and not self.header.is_repeated_by(row):
                    rows.append(row if len(row) == len(self._schema) else self._fitted(row))
                    self.count += 1
                lines_read = reader.line_num
                if lines_read >= block_lines:
                    break
        except csv.Error as error:
            # An open quote that reaches over several lines may have swallowed other records.
            if "end of data" not in str(error) or reader.line_num > lines_read + 1:
                raise
            rows.append(self._invalid("it is cut off inside a quoted cell"))
        self._read_ahead = "".join(lines).encode()
        cells = dict(zip(self._schema, zip(*rows, strict=True), strict=False))
        return pl.DataFrame(cells or None, self._schema)

    def _read_if_regular(self, block: bytes) -> pl.DataFrame | None:
        """By Polars, many times faster, where the quoting is sound and every row is full."""
        delimiter = self.header.delimiter
        if self.header.spaced or block.startswith(BOM_UTF8):
            return None
        found = _regular_records(block, ord(delimiter))
        if found is None:
            return None
        length, delimiters = found
        try:
            table = pl.read_csv(block[:length], has_header=False, separator=delimiter, schema=self._schema)
        except pl.exceptions.PolarsError:  # A row is too long, or is not UTF-8.
            return None
        if delimiters != table.height * (table.width - 1) or _has_an_empty_row(table):
            return None
        like_header = pl.nth(-1).str.strip_chars().fill_null("") == self.header.last_cell
        if any(self.header.is_repeated_by(row) for row in table.filter(like_header).fill_null("").iter_rows()):
            return None
        self.count += table.height
        self._read_ahead = block[length:]
        return table

    def frames(self) -> Iterator[pl.DataFrame]:
        """The records, some megabytes at a time. Every cell is text, and an empty one is null."""
        while self._schema:
            block = b"".join((self._read_ahead, self._stream.read(_CHUNK_BYTES), self._line()))
            if not block:
                return
            table = self._read_if_regular(block)
            if table is None:
                table = self._read_carefully(block)
            yield table.with_columns(column.replace("", None) for column in table if (column == "").any())


@contextmanager
def rows_of(file: InputFile, request: Request) -> Iterator[Rows]:
    """Open a file's records. While they are read, a wrong encoding or broken quoting refuses the file."""
    with file.open() as stream:
        try:
            rows = Rows(file, stream, request)
            yield rows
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
