"""Reading rows of one run's decisions by their position, which is how the viewer pages through millions of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil

from pipeline.analysis.database import Database
from pipeline.analysis.sql_text import one_of
from pipeline.vocabulary import Record

# A record's number in arrival order, from 1. No kept field can have such a name.
POSITION = '"@position"'
FILE = '"@file"'
_ROW_IN_FILE = '"@row_in_file"'
_RECORDS_A_PAGE = 50
_LISTED_COLUMNS = (
    "source, row, trajectory_id, task_id, environment, step, termination_reason, ending, decision, detail, error, "
    "reward, advantage, output_tokens, group_key"
)


@dataclass(frozen=True)
class Listing:
    """One page of the `total` records that some filters select."""

    rows: Sequence[Record]
    total: int

    @property
    def pages(self) -> int:
        """How many pages the records fill."""
        return ceil(self.total / _RECORDS_A_PAGE)

    @property
    def filled_columns(self) -> set[str]:
        """The columns in which a row on this page has a value."""
        return {name for row in self.rows for name, value in row.items() if value is not None}


class NumberedDecisions:
    """Defines the view `numbered`: `decisions`, with each row's `POSITION` and the number of its `FILE`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        ((label, run),) = database.runs.items()
        self.file_sizes = [file.records for file in run.manifest.files.decisions]
        starts = list(accumulate(self.file_sizes, initial=1))
        numbers = (
            f"file_index as {FILE}",
            f"file_row_number as {_ROW_IN_FILE}",
            f"{starts}[file_index::bigint + 1] + file_row_number as {POSITION}",
        )
        database.define("numbered", database.decisions_of(label, run, also=numbers))

    def rows(
        self, where: str, order: str = POSITION, columns: str = "*", limit: int = 1, offset: int = 0
    ) -> list[Record]:
        """Some of the rows that meet a predicate."""
        # Finding the places first reads only the columns that are filtered and sorted on.
        places = self._database.rows(
            f"select {FILE} as file, {_ROW_IN_FILE} as row, {POSITION} as position from numbered "
            f"where {where} order by {order} limit {limit} offset {offset}"
        )
        if not places:
            return []
        # Only filters on the file and on the row within it let DuckDB pass over the rest.
        columns_by_name = {"file": FILE, "row": _ROW_IN_FILE, "position": POSITION}
        wanted = [one_of(column, {place[name] for place in places}) for name, column in columns_by_name.items()]
        found = self._database.rows(f"select {POSITION}, {columns} from numbered where {' and '.join(wanted)}")
        positions = [place["position"] for place in places]
        return sorted(found, key=lambda row: positions.index(row["@position"]))

    def store(self, table: str, where: str) -> str:
        """Keep the positions of the rows that meet a predicate in a new table. Returns a quick predicate for them."""
        self._database.rows(f"create table {table} as select {POSITION} as position from numbered where {where}")
        return f"{POSITION} in (from {table})"

    def count(self, where: str) -> int:
        """How many rows meet a predicate."""
        return int(self._database.row(f"select count(*) as records from numbered where {where}")["records"])

    def listing(self, conditions: Sequence[str], order: str, page: int) -> Listing:
        """A page of the rows that meet every condition."""
        where = " and ".join(f"({condition})" for condition in conditions) or "true"
        rows = self.rows(where, order, _LISTED_COLUMNS, _RECORDS_A_PAGE, (page - 1) * _RECORDS_A_PAGE)
        is_all = page == 1 and len(rows) < _RECORDS_A_PAGE
        return Listing(rows, len(rows) if is_all else self.count(where))
