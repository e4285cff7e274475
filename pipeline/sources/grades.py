"""The files that `input.grades` names: tables of grades, and SWE-bench's reports."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

import polars as pl

from pipeline.config.settings import Input
from pipeline.errors import Refused
from pipeline.sources.discovery import refuse_if_changed
from pipeline.sources.files import InputFile, suffixes
from pipeline.sources.importers.swe_bench import Grade, grades_in
from pipeline.sources.json.text import read_record
from pipeline.sources.request import COMPONENTS, Request
from pipeline.sources.side_tables import find_files, read_tables
from pipeline.vocabulary import kept_name

SETTING = "input.grades"
# Far past any real report or summary. A larger file is not parsed just to find out that it is none.
_LARGEST_REPORT = 32 << 20


@dataclass(frozen=True)
class Grades:
    """Grades that came later, as raw tables, and the fields by which they find their records."""

    # Each has `source`, `row`, the key's columns, and `reward` or component columns or both.
    tables: list[pl.DataFrame]
    key: tuple[str, ...]
    # Whether the user chose the key. One that Admit chose must name a single rollout.
    key_was_chosen: bool


def grade_files(settings: Input) -> list[InputFile]:
    """The files that `input.grades` names, which are none if it is unset."""
    return find_files(SETTING, settings.grades) if settings.grades else []


def _swe_bench_grades(file: InputFile) -> list[Grade] | None:
    if suffixes(file.path)[0] != "json" or file.size > _LARGEST_REPORT:
        return None
    with file.open() as stream:
        document = read_record(stream.read().removeprefix(BOM_UTF8))
    return grades_in(document, basename(dirname(file.path))) if isinstance(document, dict) else None


def _as_table(reports: dict[InputFile, list[Grade]]) -> pl.DataFrame:
    rows = [(file.source, row, *grade) for file, grades in reports.items() for row, grade in enumerate(grades, 1)]
    schema = {"source": pl.String, "row": pl.UInt32, "task_id": pl.String, "reward": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _request(key: Sequence[str], components: Sequence[str], settings: Input) -> Request:
    """A grade file may call a field by Admit's name for it, or as the rollouts do."""
    paths: dict[str, tuple[str, ...]] = {}
    for name in (*key, "reward", COMPONENTS):
        mapped = settings.columns.get(name)
        paths[kept_name(name)] = (name, mapped) if mapped else (name,)
    return Request(paths, tuple(components), ids=tuple(key), scorer=settings.scorer, encoding=settings.encoding)


def read_grades(files: Sequence[InputFile], settings: Input, components: Sequence[str]) -> Grades:
    """Read `grade_files(settings)`. `components` are those that some setting uses."""
    found = {file: _swe_bench_grades(file) for file in files}
    reports = {file: grades for file, grades in found.items() if grades is not None}
    key = settings.grades_key or (("task_id",) if reports else ("trajectory_id",))
    others = [file for file in files if file not in reports]
    tables = read_tables(SETTING, others, _request(key, components, settings))
    if reports:
        refuse_if_changed(reports)
        tables.append(_as_table(reports))
    for table in tables:
        for name in key:
            if kept_name(name) not in table:
                raise Refused(
                    f"{SETTING}: {table['source'][0]} has no {name}, by which its grades find their records. "
                    "Add it, or name the fields that it shares with them in input.grades_key."
                )
    return Grades(tables, key, key_was_chosen=settings.grades_key is not None)
