"""The views `records` and `admitted` with their payload: rows of `decisions`, each with its record's other fields."""

from collections.abc import Sequence

import duckdb

from pipeline.analysis.database import Database
from pipeline.analysis.payload_table import payload_table
from pipeline.analysis.sql_text import identifier, union
from pipeline.runs.folder import RunFolder
from pipeline.vocabulary import ADDED_COLUMNS, SCALAR_FIELDS

_IS_ADMITTED = "decision = 'admitted'"
# The order of `admitted/`: by group, and by arrival within one.
_IN_BATCH_ORDER = "order by group_index, arrival"


def _with_payload(database: Database, run: RunFolder, decided: str, paths: list[str], repeated: set[str]) -> str | None:
    """Join a query's rows to the records in these files, which are in the same order. `repeated` fields are in both.

    None if the records have no field to add.
    """
    payload = payload_table(database.connection, paths, database.scratch_folder())
    if payload is None:
        return None
    taken = {column.lower() for column in database.columns}
    reading = run.manifest.config["input"]
    # `decisions` has these from somewhere else, so the record's own may differ.
    replaced = {*reading["columns"], *(["reward"] if reading["grades"] else [])}
    repeated = repeated | (set(SCALAR_FIELDS) - replaced) | (taken & set(reading["keep"]))
    columns = []
    for field in database.connection.sql(f"from {payload}").columns:
        if field not in repeated:
            name = f"input_{field}" if field.lower() in taken else field
            columns.append(f"payload.{identifier(field)} as {identifier(name)}")
    if not columns:
        return None
    return f"select decided.*, {', '.join(columns)} from {payload} payload positional join ({decided}) decided"


def _admitted_decisions(database: Database, label: str, part: RunFolder) -> str:
    return f"from ({database.decisions_of(label, part)}) where {_IS_ADMITTED}"


def _from_admitted_files(database: Database, label: str, part: RunFolder) -> str:
    numbered = f"select *, row_number() over () as arrival from ({database.decisions_of(label, part)})"
    decided = f"select * exclude (arrival) from ({numbered} where {_IS_ADMITTED}) {_IN_BATCH_ORDER}"
    joined = _with_payload(database, part, decided, database.local_files(part, "admitted"), set(ADDED_COLUMNS))
    # With nothing to join, millions of rows need not be sorted.
    return joined or _admitted_decisions(database, label, part)


def _from_input(database: Database, label: str, run: RunFolder, conditions: Sequence[str], order: str) -> str:
    """The rows that meet the conditions, with their records fetched from the run's input."""
    from pipeline.runs.records import LOCATION_COLUMNS

    folder = database.scratch_folder()
    chosen = identifier(folder.name)
    where = " and ".join(f"({condition})" for condition in conditions) or "true"
    numbered = f"select *, row_number() over () as arrival from ({database.decisions_of(label, run)}) where {where}"
    database.connection.execute(f"create table {chosen} as select * exclude (arrival) from ({numbered}) {order}")
    rows = database.connection.sql(f"select {', '.join(LOCATION_COLUMNS)} from {chosen}").pl()
    if rows.is_empty():
        return f"from {chosen}"
    paths = database.reader_of(run).copy(rows, str(folder))
    return _with_payload(database, run, f"from {chosen}", paths, set()) or f"from {chosen}"


def _admitted(database: Database, label: str, part: RunFolder, conditions: Sequence[str]) -> str:
    if part.manifest.payload is not None:
        return _from_admitted_files(database, label, part)
    if not part.manifest.inputs:  # A gate's spool has no records to fetch.
        return _admitted_decisions(database, label, part)
    return _from_input(database, label, part, [_IS_ADMITTED, *conditions], _IN_BATCH_ORDER)


def _read_together(run: RunFolder) -> Sequence[RunFolder]:
    """A series as a whole where it can be, since types that are guessed from each run's JSON may not fit together."""
    payloads = [part.manifest.payload for part in run.parts if part.manifest.status == "ready"]
    formats = {payload.format if payload else None for payload in payloads}
    return [run] if formats in ({"jsonl"}, {None}) else run.parts


def _is_about_decisions(database: Database, condition: str) -> bool:
    try:
        for label, run in database.runs.items():
            database.connection.sql(f"from ({database.decisions_of(label, run)}) where {condition}")
    except duckdb.BinderException:
        return False
    return True


def add_payload(database: Database, view: str, conditions: Sequence[str] = ()) -> None:
    """Give `records` or `admitted` the payload's fields.

    Records that fail one of the `conditions` may be left out of the view, so that they need not be fetched.
    """
    conditions = [condition for condition in conditions if _is_about_decisions(database, condition)]
    selects = []
    for label, run in database.runs.items():
        if view == "records":
            selects.append(_from_input(database, label, run, conditions, ""))
        else:
            selects += [_admitted(database, label, part, conditions) for part in _read_together(run)]
    database.define(view, union(selects))
