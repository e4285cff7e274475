"""`open_run()`: a finished run, for trainers and notebooks."""

import os
from collections.abc import Iterator
from functools import cached_property
from numbers import Integral
from typing import Any

import polars as pl

from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.forks import refuse_forked_child
from pipeline.runs.decisions import scan_decisions
from pipeline.runs.folder import RunFolder, damage_in, normal_path, open_folder, open_folders
from pipeline.trainers.batch import Batch
from pipeline.trainers.loader import LoadedBatch, load_batches
from pipeline.trainers.ranks import check_rank


class Run:
    """A run, a series or a gate's spool, as it was when it was opened. A sweep can be opened too, for `sql` alone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        refuse_forked_child()
        self.path = normal_path(path)
        self._folders = open_folders([path])

    def __repr__(self) -> str:
        return f"open_run({self.path!r})"

    @property
    def _folder(self) -> RunFolder:
        # Opening a sweep as one run gives the message that says so.
        return self._folders[0] if self._folders[0].path == self.path else open_folder(self.path)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The content of `manifest.json`: what was run, on what, and with which result."""
        return self._folder.manifest.to_dict()

    @property
    def policy(self) -> Policy:
        """The policy that made this run, for `admit()` or a `Gate`. Name any functions of your own with `with_code`."""
        return Policy.from_config(self._folder.manifest.config)

    @property
    def decisions(self) -> pl.DataFrame:
        """One row for each record, admitted or not, in arrival order."""
        refuse_forked_child()
        with damage_in([self._folder], pl.exceptions.PolarsError):
            return scan_decisions(self._folder).collect()

    def sql(self, query: str) -> pl.DataFrame:
        """The result of a DuckDB query over the views that `admit sql` has, such as `decisions` and `records`."""
        from pipeline.analysis.database import Database
        from pipeline.analysis.queries import user_query

        refuse_forked_child()
        with Database(self._folders) as database, user_query(database, query) as rows:
            table: pl.DataFrame = rows.pl()
            return table

    def batches(self, rank: int = 0, world_size: int = 1, start: int = 0) -> Iterator[Batch]:
        """This rank's share of each batch, from the `batch_id` `start` on.

        A run that tripped the failure limit raises `FailureLimitExceeded`. A run without payload is read from its
        input, and raises `Refused` if that has changed.
        """
        refuse_forked_child()
        check_rank(rank, world_size)
        if not isinstance(start, Integral) or start < 0:
            raise Refused(f"start={start!r}: give the batch_id to resume at, which is 0 or more.")
        columns = self._folder.manifest.settings.input.columns

        def share_of(loaded: LoadedBatch) -> Batch:
            return Batch(loaded.batch_id, loaded.records, columns).share(rank, world_size)

        return map(share_of, load_batches(self._folder, start))


def open_run(path: str | os.PathLike[str]) -> Run:
    """Open the `output.dir` of `admit run`, local or in S3. Raises `Refused` if it is not a run folder."""
    return Run(path)
