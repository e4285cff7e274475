"""CSV and TSV files become Parquet, which the rest of the job reads like any other."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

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
_HELD_CHUNKS = 8
csv.field_size_limit(MAX_RECORD_BYTES)


class _Rows:
    """A file's records as frames of text. A record of the wrong width is all null, with its fault in `details`."""

    def __init__(self, file: InputFile, stream: io.BufferedIOBase, request: Request) -> None:
        self.file, self.count = file, 0
        self.details: dict[int, str] = {}
        encoding = "utf-8-sig" if request.encoding == "utf-8" else request.encoding
        self._text = io.TextIOWrapper(stream, encoding, newline="")  # type: ignore[type-var]
        head = list(islice(iter(self._line, ""), SEARCHED_LINES))
        known = {*FIELDS, *(path for paths in request.paths.values() for path in paths)}
        known |= {path.partition(".")[0] for path in known}
        self.header = find_header(file.source, head, known) if "".join(head).strip() else Header(0, ",", [])
        self._schema = {name or f"column_{index}": pl.String for index, name in enumerate(self.header.names, 1)}
        self._read_ahead = "".join(head[self.header.lines :])

    def _line(self) -> str:
        if len(line := self._text.readline(MAX_RECORD_BYTES)) == MAX_RECORD_BYTES:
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

    def _read_carefully(self, block: str) -> pl.DataFrame:
        """By the standard library, which alone reports broken quoting. Reads on to the end of the last record."""
        lines, rows, lines_read = io.StringIO(block, newline="").readlines(), [], 0
        reader = csv.reader(
            chain(lines, iter(self._line, "")),
            delimiter=self.header.delimiter,
            skipinitialspace=self.header.spaced,
            strict=True,
        )
        try:
            for row in reader:
                if (row and row[0].strip()) or "".join(row).strip():
                    rows.append(row if len(row) == len(self._schema) else self._fitted(row))
                    self.count += 1
                if (lines_read := reader.line_num) >= len(lines):
                    break
        except csv.Error as error:
            # An open quote that reaches over several lines may have swallowed other records.
            if "end of data" not in str(error) or reader.line_num > lines_read + 1:
                raise
            rows.append(self._invalid("it is cut off inside a quoted cell"))
        cells = dict(zip(self._schema, zip(*rows, strict=True), strict=False))
        return pl.DataFrame(cells or None, self._schema).select(pl.all().replace("", None))

    def _read_if_regular(self, block: str) -> pl.DataFrame | None:
        """By Polars, many times faster, where there are no quotes and every row is full."""
        if (
            self.header.spaced
            or '"' in block
            or "\ufeff" in block
            or ("\r" in block and block.count("\r") != block.count("\r\n"))
        ):
            return None
        delimiter = self.header.delimiter
        try:
            table = pl.read_csv(block.encode(), has_header=False, separator=delimiter, schema=self._schema)
        except pl.exceptions.PolarsError:  # A row is too long.
            return None
        is_empty = pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")
        if block.count(delimiter) != table.height * (table.width - 1) or table.select(is_empty.any()).item():
            return None
        self.count += table.height
        return table

    def frames(self) -> Iterator[pl.DataFrame]:
        while self._schema and (block := self._read_ahead + self._text.read(_CHUNK_BYTES) + self._line()):
            self._read_ahead, table = "", self._read_if_regular(block)
            yield self._read_carefully(block) if table is None else table


@contextmanager
def _rows_of(file: InputFile, request: Request) -> Iterator[_Rows]:
    with file.open() as stream:
        try:
            yield (rows := _Rows(file, stream, request))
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


def to_parquet(file: InputFile, request: Request, target: str) -> dict[int, str]:
    """Write a CSV file's records to `target`, typed. Returns why each unreadable one is, by position."""
    held: list[pl.DataFrame] = []
    is_long = False
    # A column's type is known only once all its values have been seen, so a long file is read twice.
    with _rows_of(file, request) as rows:
        types = ColumnTypes(file.source, rows.header, request)
        for number, text in enumerate(rows.frames()):
            types.observe(text)
            is_long = number >= _HELD_CHUNKS
            held = [text] if is_long else [*held, text]
    with storage.open_write(target) as out:
        if not is_long:
            table = types.apply(pl.concat(held)) if held else pl.DataFrame(schema={"reward": pl.Null})
            table.write_parquet(out, compression="lz4", statistics=False)
            return rows.details
        schema = types.apply(held[0]).to_arrow().schema
        with _rows_of(file, request) as again, pq.ParquetWriter(out, schema, compression="lz4") as writer:
            for text in again.frames():
                writer.write_table(types.apply(text).to_arrow())
    return rows.details
