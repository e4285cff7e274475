"""What a task of the first pass is given, and what it gives back."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from pipeline.sources.json.packing import PackedColumns
from pipeline.sources.request import Request
from pipeline.sources.spans import Span

if TYPE_CHECKING:
    import polars as pl

# Where a record lies in `copy_from`: a table's at a row, from 0, and a JSON one in the bytes before its closing brace.
ROW = "@row"
OFFSET = "@offset"
LENGTH = "@length"
# Set where the added fields can't just be spliced in before the closing brace.
REWRITE = "@rewrite"


class ScanTask(NamedTuple):
    """Some spans of input, all of one kind of file, for one worker to read."""

    spans: list[Span]
    request: Request
    # A path of this task's own, for records that can't be copied from where they are.
    scratch: str
    # Whether the records will be copied later. If not, JSON needs no scratch file.
    payload: bool


@dataclass
class FileSummary:
    """What the first pass found in one file, or in one span of it."""

    # The file's position among the input's.
    file: int
    format: str
    # The JSON Lines or Parquet file that admitted records are copied from: the input itself, or a scratch file.
    copy_from: str | None
    records: int = 0
    # For a table: where its records begin in `copy_from`.
    first_row: int = 0
    # For JSON Lines: how many lines were read, blank ones too.
    lines: int = 0
    block_hashes: bytes = b""
    companion_hashes: dict[str, bytes] = field(default_factory=dict)
    # Sentences for the run's summary.
    notes: list[str] = field(default_factory=list)
    # Why the file turned out to hold no records.
    passed_over: str | None = None
    # Those of the file's folder fields for which some record has no value of its own.
    lacked_fields: dict[str, Any] = field(default_factory=dict)
    # Whether some record has a key, even a null one, with the name of a folder field.
    has_folder_keys: bool = False

    def extend(self, following: "FileSummary") -> None:
        """Add what was found in the file's next span."""
        self.records += following.records
        self.lines += following.lines
        self.block_hashes += following.block_hashes
        self.lacked_fields |= following.lacked_fields
        self.has_folder_keys |= following.has_folder_keys


class ScanResult(NamedTuple):
    """The raw columns of one or more spans, end to end, with a summary of each span."""

    summaries: list[FileSummary]
    columns: "list[PackedColumns] | pl.DataFrame"
