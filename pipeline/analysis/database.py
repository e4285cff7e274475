"""Runs as DuckDB views: `decisions`, `admitted`, `groups`, `batches` and `runs`."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

import duckdb

from pipeline import storage
from pipeline.analysis.comparison import flat_settings
from pipeline.analysis.sql_text import file_list, literal, name
from pipeline.errors import Refused
from pipeline.runs.manifest import RunFolder, damage_in
from pipeline.vocabulary import ADDED_COLUMNS, SCALAR_FIELDS

if TYPE_CHECKING:
    import polars as pl

_GROUP_FIELDS = ("run_id", "environment", "step", "task_id", "group_id", "model")
_GROUPS = f"""
select run, group_key,
    {", ".join(f"if(min({field}) = max({field}), min({field}), null) as {field}" for field in _GROUP_FIELDS)},
    count(*) as records, count(training_reward) as eligible, count(batch_id) as admitted,
    any_value(decision) filter (training_reward is not null) as decision,
    avg(training_reward) as mean_reward, min(training_reward) as min_reward, max(training_reward) as max_reward,
    any_value(group_index) as group_index, any_value(batch_id) as batch_id
from decisions where group_key is not null group by run, group_key
"""
_BATCHES = """
select run, batch_id, max(group_index) - min(group_index) + 1 as groups, count(*) as records,
    sum(output_tokens)::bigint as output_tokens, sum(input_tokens)::bigint as input_tokens,
    avg(training_reward) as mean_reward, avg(shaped_reward) as mean_shaped_reward
from decisions where batch_id is not null group by run, batch_id order by run, batch_id
"""


def _value(value: Any) -> str:
    if value is None or isinstance(value, bool | int):
        return json.dumps(value)
    return (
        f"{value!r}::double"
        if isinstance(value, float)
        else literal(value if isinstance(value, str) else json.dumps(value))
    )


def _union(selects: Iterator[str]) -> str:
    return " union all by name ".join(f"({select})" for select in selects)


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(branch)


def _first_lines(error: duckdb.Error) -> str:
    return " ".join(str(error).split("\n\nLINE")[0].split())


class Database:
    """`run` is each folder's path below the folder that they all share: its name, or a sweep's job number."""

    def __init__(self, runs: Sequence[RunFolder]) -> None:
        shared = len(os.path.commonprefix([run.path.split("/")[:-1] for run in runs]))  # noqa: RUF071
        self.runs = {"/".join(run.path.split("/")[shared:]): run for run in runs}
        self._scratch = TemporaryDirectory(prefix="admit-")
        settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": self._scratch.name}
        self.connection = duckdb.connect(config=settings | {"python_enable_replacements": False})
        self._decisions = {label: self.local_files(run, "decisions") for label, run in self.runs.items()}
        with damage_in(runs, duckdb.Error):
            self._view("decisions", _union(f"select {literal(k)} as run, * from {self._table(k)}" for k in self.runs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()
        self._scratch.cleanup()

    def local_files(self, run: RunFolder, part: str) -> list[str]:
        """DuckDB reads S3 only through an extension that it has to download, so remote files are fetched."""
        paths = run.files(part)
        if not storage.is_remote(run.path):
            return paths
        copies = [f"{self._scratch.name}/{part}-{path.rpartition('/')[2]}" for path in paths]
        for path, copy in zip(paths, copies, strict=True):
            with storage.open_read(path) as remote, open(copy, "wb") as local:
                shutil.copyfileobj(remote, local)
        return copies

    def _table(self, label: str) -> str:
        return f"read_parquet({file_list(self._decisions[label])}, hive_partitioning=false)"

    def _view(self, view: str, select: str) -> None:
        self.connection.execute(f"create or replace view {view} as {select}")

    def _describe(self, label: str) -> str:
        run = self.runs[label]
        facts = {"run": label, "path": run.path, "admitted": run.manifest["decisions"].get("admitted", 0)}
        facts |= {key: run.manifest[key] for key in ("status", "records", "failures", "groups", "batches", "created")}
        columns = (*facts.items(), *flat_settings(run.manifest["config"]))
        return "select " + ", ".join(f"{_value(value)} as {name(key)}" for key, value in columns)

    def _with_payload(self, label: str) -> str:
        """A run's admitted decisions beside its payload's other fields. Both are in batch order."""
        from pipeline.analysis.payload_view import payload_table

        decided = f"select {literal(label)} as run, * from {self._table(label)} where decision = 'admitted'"
        if not (paths := self.local_files(self.runs[label], "admitted")):
            return decided
        payload = payload_table(self.connection, paths, Path(self._scratch.name))
        taken = {column.lower() for column in self.connection.sql(decided).columns}
        config = self.runs[label].manifest["config"]["input"]
        same = {*ADDED_COLUMNS, *(set(SCALAR_FIELDS) - config["columns"].keys())} | (taken & set(config["keep"]))
        fields = [
            f"payload.{name(field)} as {name(f'input_{field}' if field.lower() in taken else field)}"
            for field in self.connection.sql(f"from {payload}").columns
            if field not in same
        ]
        if not fields:
            return decided
        ordered = f"{decided} order by group_index, file_index, file_row_number"
        return f"select decided.*, {', '.join(fields)} from {payload} payload positional join ({ordered}) decided"

    def _takes_whole_rows(self, query: str) -> bool:
        """Whether a query on `admitted` has a `*`, names a whole row, or is of a kind that can't be looked into."""
        tree = json.loads(self.connection.execute("select json_serialize_sql(?)", [query]).fetchall()[0][0])
        nodes = list(_nodes(tree))
        tables = [node for node in nodes if str(node.get("table_name")).strip('"').lower() == "admitted"]
        rows = [[str(table.get("alias") or "admitted").lower()] for table in tables]
        whole = (n.get("class") == "STAR" or [c.lower() for c in n.get("column_names", ())] in rows for n in nodes)
        return bool(tree["error"]) or (bool(tables) and any(whole))

    def _relation(self, query: str) -> duckdb.DuckDBPyRelation | None:
        words = query.lower()
        if "groups" in words:
            self._view("groups", _GROUPS)
        if "batches" in words:
            self._view("batches", _BATCHES)
        if "runs" in words:
            self._view("runs", _union(map(self._describe, self.runs)))
        if "admitted" in words:
            self.connection.extract_statements(query)
            self._view("admitted", "from decisions where decision = 'admitted'")
            # Finding the payload's columns takes a pass over it, so first see whether the query does without.
            try:
                if not self._takes_whole_rows(query):
                    return self.connection.sql(query)
            except duckdb.BinderException:
                pass
            with damage_in(self.runs.values(), duckdb.Error, ValueError):
                self._view("admitted", _union(map(self._with_payload, self.runs)))
        return self.connection.sql(query)

    @contextmanager
    def query(self, query: str) -> Iterator[duckdb.DuckDBPyRelation]:
        """A user's query. What goes wrong while its rows are fetched is refused too."""
        try:
            if (relation := self._relation(query)) is None:
                raise Refused("That statement gives no rows. Write a query, as in: select count(*) from decisions")
            yield relation
        except duckdb.CatalogException as error:
            cause = (
                _first_lines(error).partition(" Did you mean")[0] if "Table with" in str(error) else _first_lines(error)
            )
            raise Refused(f"{cause} The views are decisions, admitted, groups, batches and runs.") from None
        except duckdb.Error as error:
            if isinstance(error, duckdb.IOException) or "parquet" in str(error).lower() or type(error) is duckdb.Error:
                self.refuse_if_damaged()
            if isinstance(error, duckdb.BinderException) and "admitted" in query.lower():
                for run in (run for run in self.runs.values() if not run.manifest["config"]["output"]["payload"]):
                    raise Refused(
                        f"{_first_lines(error)} ({run.path} has no payload, only decision columns.)"
                    ) from None
            raise Refused(f"{_first_lines(error)} (`admit sql RUN` lists the views and their columns.)") from None

    def refuse_if_damaged(self) -> None:
        with damage_in(self.runs.values(), duckdb.Error):
            self.connection.execute("select count(columns(*)) from decisions")

    def frame(self) -> "pl.LazyFrame":
        """The one run's decisions in arrival order, for questions about their sequence."""
        from pipeline.sources.parquet import scan

        (paths,) = self._decisions.values()
        return scan(paths)

    def rows(self, query: str, **parameters: Any) -> list[dict[str, Any]]:
        """One of Admit's own queries, which can only fail on a damaged folder."""
        with damage_in(self.runs.values(), duckdb.Error):
            cursor = self.connection.execute(query, parameters)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def row(self, query: str, **parameters: Any) -> dict[str, Any]:
        return self.rows(query, **parameters)[0]
