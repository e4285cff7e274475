"""The file that `exclude_tasks` names."""

from functools import lru_cache

import polars as pl

from pipeline.errors import Refused
from pipeline.sources.field_types import column_as_text
from pipeline.sources.files import InputFile
from pipeline.sources.request import Request
from pipeline.sources.side_tables import find_files, read_tables

SETTING = "exclude_tasks"
_SCHEMA = {"task_id": pl.String, "environment": pl.String}


def excluded_tasks(path: str) -> pl.DataFrame:
    """`task_id` and `environment`, as text. A null environment stands for every one. It is read again if it changes."""
    return _read(tuple(find_files(SETTING, [path])))


@lru_cache(maxsize=8)
def _read(files: tuple[InputFile, ...]) -> pl.DataFrame:
    tasks = [pl.DataFrame(schema=_SCHEMA)]
    for part in read_tables(SETTING, files, Request({name: (name,) for name in _SCHEMA})):
        if "task_id" not in part:
            raise Refused(f"{SETTING}: {part['source'][0]} has no task_id column. Add one, with a task in each row.")
        tasks.append(
            part.select(column_as_text(name, part.schema[name]).alias(name) for name in _SCHEMA if name in part)
        )
    return pl.concat(tasks, how="diagonal").drop_nulls("task_id")
