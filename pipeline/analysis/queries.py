"""A user's query: the views that it needs, and what to say if it fails."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from pipeline.analysis.database import Database
from pipeline.analysis.payload_views import add_payload
from pipeline.analysis.query_tree import QueryTree
from pipeline.analysis.views import VIEWS
from pipeline.errors import Refused
from pipeline.runs.folder import damage_in
from pipeline.wording import command


def _add_payload(database: Database, view: str, conditions: list[str]) -> None:
    with damage_in(database.runs.values(), duckdb.InvalidInputException, duckdb.IOException, ValueError):
        add_payload(database, view, conditions)


def _relation(database: Database, query: str) -> duckdb.DuckDBPyRelation | None:
    """The query over the least payload that can answer it: none, that of the records which it picks, or all."""
    connection = database.connection
    connection.extract_statements(query)  # A syntax error, before any payload is read.
    tree = QueryTree(connection, query)
    used = [view for view in VIEWS if tree.uses(view)]
    for view in used:
        database.use_view(view)
    with_payload = [view for view in used if VIEWS[view].has_payload]
    if not with_payload:
        return connection.sql(query)
    if not any(map(tree.takes_whole_rows, with_payload)):
        with suppress(duckdb.BinderException):
            return connection.sql(query)
    conditions = tree.conditions_on(with_payload[0])
    if conditions:
        _add_payload(database, with_payload[0], conditions)
        # It may name a field that only other records have.
        with suppress(duckdb.BinderException):
            return connection.sql(query)
    for view in with_payload:
        _add_payload(database, view, [])
    return connection.sql(query)


def _describe(database: Database, error: duckdb.Error) -> str:
    cause = " ".join(str(error).split("\n\nLINE")[0].split())
    if isinstance(error, duckdb.CatalogException) and "Table with" in cause:
        return f"{cause.partition(' Did you mean')[0]} The views are {', '.join(VIEWS)}."
    first_run = next(iter(database.runs.values()))
    return f"{cause} (`{command('sql', first_run.path)}` lists the views and their columns.)"


def _may_be_damage(error: duckdb.Error) -> bool:
    return isinstance(error, duckdb.IOException) or type(error) is duckdb.Error or "parquet" in str(error).lower()


@contextmanager
def user_query(database: Database, query: str) -> Iterator[duckdb.DuckDBPyRelation]:
    """The query's rows. A mistake in it is refused, also one that shows only while the rows are fetched."""
    try:
        relation = _relation(database, query)
        if relation is None:
            raise Refused("That statement gives no rows. Write a query, as in: select count(*) from decisions")
        yield relation
    except duckdb.Error as error:
        if _may_be_damage(error):
            database.rows("select count(columns(*)) from decisions")  # Refuses, if a file is damaged.
        raise Refused(_describe(database, error)) from None
