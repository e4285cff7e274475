"""What a user's query asks of the views, read from DuckDB's parse of it. This decides how much payload is read."""

import json
import re
from collections.abc import Iterator
from typing import Any

import duckdb

_Node = dict[str, Any]


def _nodes(tree: object) -> Iterator[_Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _nodes(branch)


class QueryTree:
    """A parsed query. For a statement that DuckDB won't show the parse of, such as PIVOT, it assumes the most."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, query: str) -> None:
        self._connection = connection
        self._query = query
        self._tree = json.loads(connection.execute("select json_serialize_sql(?)", [query]).fetchall()[0][0])
        self._is_opaque = bool(self._tree["error"])

    def _references(self, view: str) -> list[_Node]:
        return [node for node in _nodes(self._tree) if str(node.get("table_name")).strip('"').lower() == view]

    def uses(self, view: str) -> bool:
        """Whether the query reads this view."""
        if self._is_opaque:
            return re.search(rf"\b{view}\b", self._query, re.IGNORECASE) is not None
        return bool(self._references(view))

    def takes_whole_rows(self, view: str) -> bool:
        """Whether a query that reads this view has a `*`, or names the view's row as one value."""
        names = [[str(reference.get("alias") or view).lower()] for reference in self._references(view)]
        return self._is_opaque or any(
            node.get("class") == "STAR" or [name.lower() for name in node.get("column_names", ())] in names
            for node in _nodes(self._tree)
        )

    def conditions_on(self, view: str) -> list[str]:
        """Predicates that every row which the query takes from this view must meet.

        They are the parts of its WHERE clause, if it selects from the view alone. A part that might give another answer
        the second time is left out.
        """
        if self._is_opaque or len(self._tree["statements"]) != 1:
            return []
        select = self._tree["statements"][0]["node"]
        table = select.get("from_table")
        where = select.get("where_clause")
        if where is None or self._references(view) != [table] or select["cte_map"]["map"]:
            return []
        if select["sample"] or table["sample"] or table["column_name_alias"]:
            return []
        parts = where["children"] if where["type"] == "CONJUNCTION_AND" else [where]
        return [self._as_text(part) for part in parts if self._is_repeatable(part)]

    def _is_repeatable(self, expression: _Node) -> bool:
        nodes = list(_nodes(expression))
        if any(node.get("class") in ("SUBQUERY", "STAR", "POSITIONAL_REFERENCE") for node in nodes):
            return False
        functions = [node["function_name"] for node in nodes if "function_name" in node]
        if not functions:
            return True
        unstable = "from duckdb_functions() where stability != 'CONSISTENT' and list_contains(?, function_name)"
        return not self._connection.execute(unstable, [functions]).fetchall()

    def _as_text(self, expression: _Node) -> str:
        template = json.loads(self._connection.execute("select json_serialize_sql('select 1')").fetchall()[0][0])
        template["statements"][0]["node"]["select_list"] = [expression]
        text = self._connection.execute("select json_deserialize_sql(?)", [json.dumps(template)]).fetchall()[0][0]
        return str(text).removeprefix("SELECT ")
