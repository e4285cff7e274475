"""Runs as a DuckDB database. `views.py` says what is in it."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Self, TypeVar

import duckdb

from pipeline import storage
from pipeline.analysis.sql_text import file_list, literal, union
from pipeline.analysis.views import VIEWS, run_row
from pipeline.runs.folder import RunFolder, Subfolder, damage_in
from pipeline.runs.format_1 import missing_columns
from pipeline.vocabulary import Record

if TYPE_CHECKING:
    import polars as pl

    from pipeline.runs.records import RecordReader

Row = TypeVar("Row")
# DuckDB may read these as part of a pattern or a URL, and not every mixture of them can be escaped.
_SPECIAL_IN_PATH = re.compile(r"[\\*?\[%#]")


def _labels(runs: Sequence[RunFolder]) -> list[str]:
    """Each folder's path below the folder that they all share."""
    paths = [run.path.split("/") for run in runs]
    shared = len(os.path.commonprefix([parts[:-1] for parts in paths]))  # noqa: RUF071
    return ["/".join(parts[shared:]) for parts in paths]


class Database:
    """Some runs, open for queries. `rows`, and the methods built on it, can be called from several threads."""

    def __init__(self, runs: Sequence[RunFolder]) -> None:
        # By their value in each view's column `run`: a folder's name, or a sweep's job number.
        self.runs = dict(zip(_labels(runs), runs, strict=True))
        self._resources = ExitStack()
        self._scratch = self._resources.enter_context(TemporaryDirectory(prefix="admit-"))
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": self._scratch,
            }
        )
        self._resources.callback(self.connection.close)
        self._local_paths: dict[str, str] = {}
        self._readers: dict[str, RecordReader] = {}
        with damage_in(runs, duckdb.Error):
            self.define("decisions", union(self.decisions_of(label, run) for label, run in self.runs.items()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection, and delete the scratch files."""
        self._resources.close()

    @property
    def run(self) -> RunFolder:
        """The run, for questions that are asked of just one."""
        (run,) = self.runs.values()
        return run

    @cached_property
    def columns(self) -> list[str]:
        """The columns of `decisions`."""
        return self.connection.cursor().sql("from decisions").columns

    def scratch_folder(self) -> Path:
        """A new, empty folder that lasts until the database is closed."""
        return Path(mkdtemp(dir=self._scratch))

    def local_files(self, run: RunFolder, subfolder: Subfolder) -> list[str]:
        """A run's files, by paths that DuckDB can read."""
        return [self._local_path(path) for path in run.files(subfolder)]

    def _local_path(self, path: str) -> str:
        is_remote = storage.is_remote(path)
        if not is_remote and not _SPECIAL_IN_PATH.search(path):
            return path
        if path not in self._local_paths:
            local = self.scratch_folder() / path.rpartition("/")[2]
            if is_remote:
                # DuckDB reads S3 only through an extension that it has to download.
                with storage.open_read(path) as remote, local.open("wb") as copy:
                    shutil.copyfileobj(remote, copy)
            else:
                local.symlink_to(path)
            self._local_paths[path] = str(local)
        return self._local_paths[path]

    def decisions_of(self, label: str, run: RunFolder, also: Sequence[str] = ()) -> str:
        """The query for the decisions of one run, or of one part of a series, in arrival order.

        `also` are further columns, which may use DuckDB's `file_index` and `file_row_number`.
        """
        files = file_list(self.local_files(run, "decisions"))
        missing = [f"({sql}) as {name}" for name, sql in missing_columns(run.manifest).items()]
        columns = ", ".join([f"{literal(label)} as run", "*", *missing, *also])
        return f"select {columns} from read_parquet({files}, hive_partitioning=false, union_by_name=true)"

    def define(self, view: str, select: str) -> None:
        """Create a view, or replace it."""
        self.connection.cursor().execute(f"create or replace view {view} as {select}")

    def use_view(self, view: str) -> None:
        """Make one of `VIEWS` available, without any payload. Each is made on demand, as that takes a moment."""
        select = VIEWS[view].select
        if view == "runs":
            self.define(view, union(run_row(label, run) for label, run in self.runs.items()))
        elif select is not None:
            self.define(view, select)

    def reader_of(self, run: RunFolder) -> "RecordReader":
        """What fetches this run's records from its input."""
        from pipeline.runs.records import RecordReader

        if run.path not in self._readers:
            self._readers[run.path] = self._resources.enter_context(RecordReader(run))
        return self._readers[run.path]

    @property
    def reader(self) -> "RecordReader":
        """What fetches the one run's records from its input."""
        return self.reader_of(self.run)

    def frame(self) -> "pl.LazyFrame":
        """The one run's decisions in Polars, in arrival order, for questions about their sequence."""
        from pipeline.runs.decisions import scan_decisions

        return scan_decisions(self.run)

    def rows(self, query: str, **parameters: object) -> list[Record]:
        """The rows of one of Admit's own queries, which can only fail on a damaged folder."""
        with damage_in(self.runs.values(), duckdb.Error), self.connection.cursor() as cursor:
            cursor.execute(query, parameters)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def row(self, query: str, **parameters: object) -> Record:
        """The first of `rows`."""
        return self.rows(query, **parameters)[0]

    def rows_as(self, model: Callable[..., Row], query: str, **parameters: object) -> list[Row]:
        """`rows`, each as a model whose fields are the query's columns."""
        return [model(**row) for row in self.rows(query, **parameters)]

    def row_as(self, model: Callable[..., Row], query: str, **parameters: object) -> Row:
        """The first of `rows_as`."""
        return model(**self.row(query, **parameters))

    def count(self, predicate: str) -> int:
        """How many rows of `decisions` meet a predicate."""
        return int(self.row(f"select count(*) as records from decisions where {predicate}")["records"])
