"""What a reading task is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from pipeline.sources.json.packing import Packed
from pipeline.sources.request import Request
from pipeline.sources.spans import Span

if TYPE_CHECKING:
    import polars as pl

# Where a record lies in its blob: a table's at a row, from 0, and a JSON one in the bytes before its closing brace.
ROW = "@row"
OFFSET = "@offset"
LENGTH = "@length"
# Set where the added fields can't just be spliced in before the closing brace.
REWRITE = "@rewrite"


class Task(NamedTuple):
    spans: list[Span]
    request: Request
    # A path of this task's own, for records that can't be copied from where they are.
    spool: str
    payload: bool


@dataclass
class Report:
    """What was found in one span."""

    file: int
    format: str
    # The JSON Lines or Parquet file that admitted records are copied from.
    blob: str | None
    records: int = 0
    # For a table: where its records begin in the blob.
    first_row: int = 0
    lines: int = 0
    block_hashes: bytes = b""
    beside: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    passed_over: str | None = None


class Piece(NamedTuple):
    reports: list[Report]
    columns: "list[Packed] | pl.DataFrame"
