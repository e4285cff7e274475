"""The same records as a file of each kind."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import write_jsonl


def field_names(records):
    return list(dict.fromkeys(name for each in records for name in each))


def as_arrow(records):
    return pa.table({name: [each.get(name) for each in records] for name in field_names(records)})


def write_csv(path, records):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, field_names(records))
        writer.writeheader()
        for each in records:
            writer.writerow({key: cell if isinstance(cell, str) else json.dumps(cell) for key, cell in each.items()})


WRITERS = {
    "jsonl": write_jsonl,
    "parquet": lambda path, records: pq.write_table(as_arrow(records), path, row_group_size=11),
    "csv": write_csv,
}
