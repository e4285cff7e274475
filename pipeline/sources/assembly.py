"""The reading tasks' results, put together: raw tables with `source` and `row`, and a summary on each file."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from pipeline.errors import Refused
from pipeline.sources import raw
from pipeline.sources.files import InputFile
from pipeline.sources.json.packing import PackedColumns
from pipeline.sources.tasks import LENGTH, FileSummary, ScanResult
from pipeline.vocabulary import ORDER, kept_name


def _path_values(pattern: str, file: InputFile) -> dict[str, str | None]:
    if found := re.search(pattern, file.source) or re.search(pattern, file.path):
        return found.groupdict()
    raise Refused(
        f"input.path_fields={pattern} doesn't match {file.source}. "
        "Mend the pattern, or leave that file out of input.path."
    )


def _values(parts: list[PackedColumns], name: str) -> list[Any]:
    return list(chain.from_iterable(part.values(name) for part in parts))


def _unpacked(parts: list[PackedColumns], name: str) -> pl.Series:
    packed: list[Any] = [part.columns.get(name) for part in parts]
    if (kinds := set(map(type, packed))) == {str}:
        # Polars' own split reserves 16 bytes a character for good, which a cap on memory counts.
        return pl.Series(_values(parts, name), dtype=pl.String)
    if kinds == {array}:
        return pl.Series(np.concatenate(packed))
    typed = [raw.series(part.values(name)) for part in parts]
    if len(types := {each.dtype for each in typed} - {pl.Null()} or {pl.Null()}) == 1:
        return pl.concat([each.cast(*types) for each in typed])
    return raw.series(_values(parts, name))


class Assembly:
    def __init__(self, files: Sequence[InputFile], path_fields: str | None, order_by: str | None) -> None:
        self.files, self.path_fields, self.order_by = files, path_fields, order_by
        self.summaries: dict[int, FileSummary] = {}
        self.reports = self.summaries  # TRANSITIONAL
        # A source's code in this type is its file's number.
        self._sources = pl.Series([file.source for file in files], dtype=pl.Enum([file.source for file in files]))

    def _note(self, summary: FileSummary) -> int:
        """Add a span's summary to its file's. Returns the number of lines before the span."""
        lines_skipped = self.files[summary.file].first_line - 1
        whole = self.summaries.setdefault(summary.file, summary)
        if whole is summary:
            return lines_skipped
        lines_before = lines_skipped + whole.lines
        whole.extend(summary)
        return lines_before

    def _table(self, piece: ScanResult) -> pl.DataFrame | None:
        filled = [(summary.file, summary.records, self._note(summary)) for summary in piece.summaries]
        if not (filled := [span for span in filled if span[1]]):
            return None
        numbers, counts, lines_before = zip(*filled, strict=True)
        if not isinstance(table := piece.columns, pl.DataFrame):
            names = dict.fromkeys(name for part in table for name in part.columns)
            table = pl.DataFrame({name: _unpacked(table, name) for name in names})
        span = pl.lit(pl.Series(counts).cum_sum()).search_sorted(pl.int_range(pl.len()), side="right")

        def per_span(values: pl.Series) -> pl.Expr:
            return pl.lit(values).first() if len(values) == 1 else pl.lit(values).gather(span)

        columns = {
            "source": per_span(self._sources.gather(list(numbers))),
            "row": (pl.col("row") + per_span(pl.Series(lines_before))).cast(pl.UInt32),
        }
        if LENGTH in table:
            columns[LENGTH] = pl.col(LENGTH).clip(0).cast(pl.UInt32)  # An unreadable line may have no brace.
        if self.path_fields is not None:
            found = [_path_values(self.path_fields, self.files[number]) for number in numbers]
            for name in found[0]:
                columns[kept_name(name)] = per_span(pl.Series([values[name] for values in found], dtype=pl.String))
                if name == self.order_by:
                    columns[ORDER] = columns[kept_name(name)]
        return table.with_columns(**columns)

    def tables(self, results: Iterable[list[ScanResult]]) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame({"source": self._sources.clear(), "row": pl.Series(dtype=pl.UInt32)})
        for pieces in results:
            yield from (table for table in map(self._table, pieces) if table is not None)
