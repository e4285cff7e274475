"""`open_run()`: a finished run, for trainers and notebooks."""

import os
from collections.abc import Iterator
from typing import Any

import polars as pl

from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.runs.manifest import RunFolder, damage_in, normal_path, open_folder, open_folders
from pipeline.sources import parquet
from pipeline.trainers.batch import Batch
from pipeline.trainers.ranks import check_rank


class Run:
    """A run folder. A sweep's folder can be opened too, for `sql` alone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._folders = normal_path(path), open_folders([path])

    def __repr__(self) -> str:
        return f"open_run({self.path!r})"

    @property
    def _folder(self) -> RunFolder:
        # Opening a sweep as one run gives the message that says so.
        return self._folders[0] if self._folders[0].path == self.path else open_folder(self.path)

    @property
    def manifest(self) -> dict[str, Any]:
        return self._folder.manifest

    @property
    def policy(self) -> Policy:
        """The policy that made this run, to use as it is in `admit()` or a `Gate`."""
        return Policy.from_config(self.manifest["config"])

    @property
    def decisions(self) -> pl.DataFrame:
        with damage_in([self._folder], pl.exceptions.PolarsError):
            return parquet.scan(self._folder.files("decisions")).collect()

    def sql(self, query: str) -> pl.DataFrame:
        """A DuckDB query over the views `decisions`, `admitted`, `groups`, `batches` and `runs`."""
        from pipeline.analysis.database import Database

        with Database(self._folders) as database, database.query(query) as rows:
            table: pl.DataFrame = rows.pl()
            return table

    def batches(self, rank: int = 0, world_size: int = 1, start: int = 0) -> Iterator[Batch]:
        """This rank's share of each batch from `start` on. A tripped run raises `FailureLimitExceeded`."""
        from pipeline.trainers.loader import frames, require_payload

        check_rank(rank, world_size)
        if start < 0:
            raise Refused(f"start={start}: give the batch_id to resume at, which is 0 or more.")
        require_payload(self._folder)
        columns = self.manifest["config"]["input"]["columns"]
        return (
            Batch(rows["batch_id"][0], rows, columns).share(rank, world_size) for rows in frames(self._folder, start)
        )


def open_run(path: str | os.PathLike[str]) -> Run:
    return Run(path)
