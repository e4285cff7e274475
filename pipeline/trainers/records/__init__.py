"""A whole batch's records, kept in the form in which they came: dicts, a table or JSON lines.

Each form decodes only what it is asked for, so a rank pays little for the records of other ranks.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

import polars as pl

from pipeline.vocabulary import Record

# A policy's `input.columns`: the path of each field that lies elsewhere, or False for one that is not to be read.
Columns = Mapping[str, str | Literal[False]]


class BatchRecords(Protocol):
    """The records of one batch, with their added fields. A position counts from the batch's first record."""

    def __len__(self) -> int: ...

    def select(self, paths: Mapping[str, str]) -> list[Record]:
        """For each record, the value at each dotted path, under that path's name. An absent one may be left out.

        A token list may come as a NumPy array or as `JsonNumbers`, and any list or object as JSON text.
        """
        ...

    def dicts(self, positions: Sequence[int]) -> list[Record]:
        """These records as they were written or submitted."""
        ...

    def frame(self, positions: Sequence[int]) -> pl.DataFrame:
        """These records as a frame, whose columns and types don't depend on the positions."""
        ...
