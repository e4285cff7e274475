"""Searching a run for some text. That can take longer than a page may, so each request does a part of it."""

import re
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import count

import polars as pl

from pipeline.analysis.database import Database
from pipeline.analysis.sql_text import literal
from pipeline.errors import Refused
from pipeline.runs.records import LOCATION_COLUMNS, RecordChunk
from pipeline.sources.json.text import parse
from pipeline.vocabulary import SCALAR_FIELDS
from pipeline.web.viewer.tables import FILE, POSITION

_SEARCHED_COLUMNS = ("trajectory_id", "task_id", "group_id", "termination_reason", "error", "detail")
_RECORDS_A_STEP = 500_000
_table_numbers = count()


class TextSearch:
    """Finds the records that hold some text, in any letter case: first in `decisions`, then in their input."""

    def __init__(self, database: Database, file_sizes: Sequence[int], text: str) -> None:
        self._database = database
        self._text = text.lower()
        self._table = f"search_{next(_table_numbers)}"
        self._lock = threading.Lock()
        self._steps = self._search(file_sizes)
        self.finished = False
        # From 0 to 1.
        self.progress = 0.0
        # Why the input couldn't be searched.
        self.problem: str | None = None
        database.rows(f"create table {self._table} (position bigint)")

    @property
    def condition(self) -> str:
        """A predicate on `numbered` for the records found so far."""
        return f"{POSITION} in (from {self._table})"

    def advance(self, seconds: float) -> None:
        """Go on searching for about this long."""
        with self._lock:
            deadline = time.monotonic() + seconds
            for _ in self._steps:
                if time.monotonic() > deadline:
                    return
            self.finished = True

    def close(self) -> None:
        """Free what was found."""
        self._database.rows(f"truncate {self._table}")

    def _search(self, file_sizes: Sequence[int]) -> Iterator[None]:
        yield from self._search_decisions(file_sizes)
        try:
            yield from self._search_input()
        except Refused as refusal:
            self.problem = str(refusal)

    def _search_decisions(self, file_sizes: Sequence[int]) -> Iterator[None]:
        matches = " or ".join(f"contains(lower({column}), {literal(self._text)})" for column in _SEARCHED_COLUMNS)
        first = 0
        for last in range(len(file_sizes)):
            if sum(file_sizes[first : last + 1]) > _RECORDS_A_STEP or last == len(file_sizes) - 1:
                self._database.rows(
                    f"insert into {self._table} select {POSITION} from numbered "
                    f"where {FILE} between {first} and {last} and ({matches})"
                )
                first = last + 1
                yield

    def _search_input(self) -> Iterator[None]:
        # JSON may escape any other character, so only this part is sure to be in a line as it is.
        plain_part = max(re.findall("[a-z0-9 _.-]*", self._text), key=len).encode()
        searched = 0
        for chunk in self._chunks():
            lines = _as_lines(chunk)
            if lines is None:
                return
            found = [
                position
                for position, line in enumerate(lines, searched + 1)
                if plain_part in line.lower() and self._holds_text(parse(line))
            ]
            if found:
                self._database.rows(f"insert into {self._table} select unnest({found})")
            searched += len(lines)
            self.progress = searched / self._database.run.manifest.records
            yield

    def _chunks(self) -> Iterator[RecordChunk]:
        reader = self._database.reader
        locations = self._database.frame().select(LOCATION_COLUMNS)
        for start in range(0, self._database.run.manifest.records, _RECORDS_A_STEP):
            yield from reader.stream(locations.slice(start, _RECORDS_A_STEP).collect())

    def _holds_text(self, value: object) -> bool:
        if isinstance(value, str):
            return self._text in value.lower()
        if isinstance(value, dict):
            value = list(value.values())
        return isinstance(value, list) and any(map(self._holds_text, value))


def _as_lines(chunk: RecordChunk) -> list[bytes] | None:
    """Records as JSON lines. None for a table with no text beyond what `decisions` has."""
    if isinstance(chunk, list):
        return chunk
    columns = [name for name, dtype in chunk.schema.items() if name not in SCALAR_FIELDS and _has_text(dtype)]
    return chunk.select(columns).write_ndjson().encode().splitlines() if columns else None


def _has_text(dtype: object) -> bool:
    if isinstance(dtype, pl.List):
        return _has_text(dtype.inner)
    if isinstance(dtype, pl.Struct):
        return any(_has_text(field.dtype) for field in dtype.fields)
    return dtype == pl.String
