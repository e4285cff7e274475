"""Finding a record by what a user calls it: its id, or its place."""

from dataclasses import dataclass

from pipeline.analysis.database import Database
from pipeline.errors import Refused, did_you_mean
from pipeline.vocabulary import Record

_MOST_RECORDS = 5


@dataclass(frozen=True)
class Matches:
    """The first few rows of `decisions` that have some id, and how many have it."""

    records: list[Record]
    total: int


def _no_such_record(database: Database, wanted: str) -> Refused:
    similar = database.rows(
        "select trajectory_id from decisions where starts_with(trajectory_id, $start) limit 500", start=wanted[:-2]
    )
    hint = did_you_mean(wanted, (each["trajectory_id"] for each in similar))
    return Refused(f"{database.run.path} has no record {wanted}.{hint} Give a trajectory_id, or <source>:<row>.")


def find_records(database: Database, wanted: str) -> Matches:
    """The records with this `trajectory_id`, or else the one at this `<source>:<row>`. Refuses if there is none."""
    select = "select *, count(*) over () as '@matches' from decisions"
    records = database.rows(f"{select} where trajectory_id = $id limit {_MOST_RECORDS}", id=wanted)
    source, _, row = wanted.rpartition(":")
    if not records and row.isdecimal():
        records = database.rows(f"{select} where source = $source and row::text = $row", source=source, row=row)
    if not records:
        raise _no_such_record(database, wanted)
    totals = [record.pop("@matches") for record in records]
    return Matches(records, totals[0])
