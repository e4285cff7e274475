"""Joining grades that came later to their records. A grade takes the place of the record's own."""

from dataclasses import dataclass

import polars as pl

from pipeline.errors import Refused
from pipeline.sources.field_types import column_as_text
from pipeline.sources.grades import SETTING, Grades
from pipeline.sources.side_tables import refuse_unreadable_rows
from pipeline.stages.columns import record_id, require
from pipeline.stages.validation import validate
from pipeline.vocabulary import COMPONENT, IDENTITY, kept_name
from pipeline.wording import place_of, plural, setting

# True for a grade that says what the reward is, even if that is "no grade". False for one of components only.
_SETS_REWARD = "@sets_reward"
_KEY = "@key"


@dataclass(frozen=True)
class Graded:
    """Records with their late grades in place, and how well the two sides matched."""

    records: pl.DataFrame
    matched_records: int
    unmatched_records: int
    unmatched_grades: int

    def describe(self) -> str:
        """One sentence for the run's summary."""
        return (
            f"{SETTING} graded {plural(self.matched_records, 'record')}. Records that matched no grade, and keep "
            f"their own: {self.unmatched_records:,}. Grades that matched no record: {self.unmatched_grades:,}."
        )


def _key_of(table: pl.DataFrame, fields: tuple[str, ...], *, is_records: bool) -> pl.Expr:
    """The key's values as text. A record without an id goes by `<source>:<row>`, as it does in `decisions`."""
    parts = []
    for name in fields:
        column = kept_name(name)
        if is_records and name == "trajectory_id":
            parts.append(record_id(table).alias(column))
        else:
            require(table, column, "input.grades_key")
            parts.append(column_as_text(column, table.schema[column]).alias(column))
    return pl.when(pl.all_horizontal(part.is_not_null() for part in parts)).then(pl.struct(parts)).alias(_KEY)


def _typed(raw: pl.DataFrame, key: tuple[str, ...]) -> pl.DataFrame:
    table = validate([raw])
    refuse_unreadable_rows(SETTING, table)
    components = [name for name in table.columns if name.startswith(COMPONENT)]
    if "reward" not in table and not components:
        raise Refused(
            f"{SETTING}: {table['source'][0]} has no reward, nor any reward_components that a setting uses. "
            "Name its grade reward, or weigh its components with reward.weights."
        )
    reward = pl.col("reward") if "reward" in table else pl.lit(None, pl.Float64)
    has_components = pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in components))
    sets_reward = (reward.is_not_null() | ~has_components) & ("reward" in table)
    return table.select(
        "source",
        "row",
        _key_of(table, key, is_records=False),
        reward.alias("reward"),
        sets_reward.alias(_SETS_REWARD),
        *components,
    )


def _describe_key(row: dict[str, dict[str, str]]) -> str:
    return ", ".join(f"{name} {value!r}" for name, value in row[_KEY].items())


def _refuse_differing(grades: pl.DataFrame, column: str) -> None:
    """A missing value is no disagreement: a grader that failed may have been run again."""
    given = grades.drop_nulls(column).unique([_KEY, column], keep="first", maintain_order=True)
    differing = given.filter(pl.col(_KEY).is_duplicated())
    if differing.is_empty():
        return
    one = differing.row(0, named=True)
    other = differing.filter(pl.col(_KEY) == pl.col(_KEY).first()).row(1, named=True)
    raise Refused(
        f"{SETTING}: {place_of(one)} and {place_of(other)} both grade {_describe_key(one)}, with "
        f"{column.removeprefix(COMPONENT)} {one[column]:g} and {other[column]:g}. Keep one of them, or add the field "
        "that tells their records apart to input.grades_key."
    )


def _refuse_shared_grades(matched: pl.DataFrame, key: tuple[str, ...]) -> None:
    """Under a key that Admit chose, a grade is for one rollout and its copies."""
    identity = [name for name in IDENTITY if name != "trajectory_id" and name in matched]
    rollouts = matched.with_columns(trajectory_id=record_id(matched))
    rollouts = rollouts.unique([_KEY, "trajectory_id", *identity], keep="first", maintain_order=True)
    shared = rollouts.filter(pl.col(_KEY).is_duplicated())
    if shared.is_empty():
        return
    one, other = shared.filter(pl.col(_KEY) == pl.col(_KEY).first()).head(2).to_dicts()
    raise Refused(
        f"{SETTING}: the grade of {_describe_key(one)} fits different rollouts, such as {place_of(one)} and "
        f"{place_of(other)}. Give only the run that was graded, or add the fields that tell them apart to "
        f"input.grades_key. If they share the grade, set {setting('input.grades_key', key)}."
    )


def join_grades(records: pl.DataFrame, grades: Grades, *, must_match: bool = True) -> Graded:
    """Typed records, with `reward` and components taken from the grade that has their key, where there is one.

    Raises `Refused` if grades of one record differ or, with `must_match`, if no grade finds any record.
    """
    if not grades.tables:
        raise Refused(f"{SETTING} holds no grades. Check its path, or run again once the grader has written them.")
    if records.is_empty():
        return Graded(records, 0, 0, sum(table.height for table in grades.tables))
    rows = pl.concat([_typed(table, grades.key) for table in grades.tables], how="diagonal")
    if "reward" not in records and not rows[_SETS_REWARD].any():
        raise Refused(
            f"{SETTING} has only components, and no record has a reward. Components count only for a graded record, so "
            "give each grade a reward too: reward.weights or reward.formula then takes its place."
        )
    keys = records.select(_key_of(records, grades.key, is_records=True))
    used = rows.join(keys, on=_KEY, how="semi", maintain_order="left")
    if used.is_empty() and must_match:
        raise Refused(
            f"{SETTING}: no grade has the {', '.join(grades.key)} of any record. Check that they are for these "
            "rollouts, or name the fields that both share in input.grades_key."
        )
    values = ["reward", *(name for name in used.columns if name.startswith(COMPONENT))]
    for name in values:
        _refuse_differing(used, name)
    merged = used.group_by(_KEY).agg(pl.col(_SETS_REWARD).any(), *(pl.col(name).max() for name in values))
    late = keys.join(merged, on=_KEY, how="left", maintain_order="left")
    is_matched = late[_SETS_REWARD].is_not_null()
    if not grades.key_was_chosen:
        _refuse_shared_grades(records.hstack(keys).filter(is_matched), grades.key)

    columns = {}
    for name in values:
        own = pl.col(name) if name in records else pl.lit(None, pl.Float64)
        replaces = late[_SETS_REWARD] if name == "reward" else late[name].is_not_null()
        columns[name] = pl.when(pl.lit(replaces)).then(pl.lit(late[name])).otherwise(own)
    matched = int(is_matched.sum())
    return Graded(records.with_columns(**columns), matched, records.height - matched, rows.height - used.height)
