"""The results of the first pass's tasks, put together: raw tables with `source` and `row`, and each file's summary."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from pipeline.sources.field_types import deciding_column
from pipeline.sources.files import InputFile
from pipeline.sources.folder_fields import pattern_values
from pipeline.sources.json.packing import SEPARATOR, PackedColumns
from pipeline.sources.tasks import LENGTH, FileSummary, ScanResult
from pipeline.vocabulary import ORDER, kept_name


class _SpanCounts(NamedTuple):
    """Which file a span is of, how many records it holds, and how many lines precede it."""

    file: int
    records: int
    lines_before: int


def _values(parts: list[PackedColumns], name: str) -> list[Any]:
    return list(chain.from_iterable(part.values(name) for part in parts))


def _split(joined: bytes) -> pl.Series:
    """Polars' own split reserves 16 bytes a character for good, which a cap on memory counts."""
    separators = np.flatnonzero(np.frombuffer(joined, np.uint8) == ord(SEPARATOR))
    starts = pl.Series(np.append(0, separators + 1))
    ends = pl.Series(np.append(separators, len(joined)))
    return pl.select(pl.lit(pl.Series([joined])).bin.slice(starts, ends - starts).cast(pl.String)).to_series()


def _unpacked_column(parts: list[PackedColumns], name: str) -> pl.Series:
    packed: list[Any] = [part.columns.get(name) for part in parts]
    forms = set(map(type, packed))
    if forms == {str}:
        return _split(SEPARATOR.join(packed).encode())
    if forms == {array}:
        return pl.Series(np.concatenate(packed))
    columns = [deciding_column(part.values(name)) for part in parts]
    types = {column.dtype for column in columns} - {pl.Null()}
    if len(types) == 1:
        return pl.concat([column.cast(*types) for column in columns])
    return deciding_column(_values(parts, name))


def _unpacked(parts: list[PackedColumns]) -> pl.DataFrame:
    names = dict.fromkeys(name for part in parts for name in part.columns)
    return pl.DataFrame({name: _unpacked_column(parts, name) for name in names})


def _for_each_record(values: pl.Series, spans: Sequence[_SpanCounts]) -> pl.Expr:
    """One value for each span, repeated for each of its records."""
    if len(spans) == 1:
        return pl.lit(values).first()
    ends = pl.Series([span.records for span in spans]).cum_sum()
    return pl.lit(values).gather(pl.lit(ends).search_sorted(pl.int_range(pl.len()), side="right"))


class Assembly:
    """Puts the results of one scan together. `summaries` is complete once `tables` has been read to its end."""

    def __init__(self, files: Sequence[InputFile], path_fields: str | None, order_by: str | None) -> None:
        """`path_fields` and `order_by` are the `input` settings of those names."""
        self._files = files
        self._path_fields = path_fields
        self._order_by = order_by
        # By the file's position among the input's.
        self.summaries: dict[int, FileSummary] = {}
        # A source's code in this type is its file's position.
        names = [file.source for file in files]
        self._sources = pl.Series(names, dtype=pl.Enum(names))

    def tables(self, results: Iterable[list[ScanResult]]) -> Iterator[pl.DataFrame]:
        """The raw tables in the input's order. The first is empty, so that there always is one."""
        yield pl.DataFrame({"source": self._sources.clear(), "row": pl.Series(dtype=pl.UInt32)})
        for result in chain.from_iterable(results):
            spans = [self._add_summary(summary) for summary in result.summaries]
            filled = [span for span in spans if span.records]
            if filled:
                table = result.columns if isinstance(result.columns, pl.DataFrame) else _unpacked(result.columns)
                yield self._with_places(table, filled)

    def _add_summary(self, summary: FileSummary) -> _SpanCounts:
        lines_before = self._files[summary.file].first_line - 1
        whole = self.summaries.setdefault(summary.file, summary)
        if whole is not summary:
            lines_before += whole.lines
            whole.extend(summary)
        return _SpanCounts(summary.file, summary.records, lines_before)

    def _with_places(self, table: pl.DataFrame, spans: list[_SpanCounts]) -> pl.DataFrame:
        lines_before = _for_each_record(pl.Series([span.lines_before for span in spans]), spans)
        columns = {
            "source": _for_each_record(self._sources.gather([span.file for span in spans]), spans),
            "row": (pl.col("row") + lines_before).cast(pl.UInt32),
        }
        if LENGTH in table:
            columns[LENGTH] = pl.col(LENGTH).clip(0).cast(pl.UInt32)  # An unreadable line may have no brace.
        if self._path_fields is not None:
            by_span = [pattern_values(self._path_fields, self._files[span.file]) for span in spans]
            for name in by_span[0]:
                values = pl.Series([found[name] for found in by_span], dtype=pl.String)
                columns[kept_name(name)] = _for_each_record(values, spans)
                if name == self._order_by:
                    columns[ORDER] = columns[kept_name(name)]
        return table.with_columns(**columns)
