"""A run as an evaluation: mean rewards with an interval, pass@k and pass^k."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import comb, sqrt

from pipeline.analysis.database import Database
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.analysis.sql_text import identifier
from pipeline.errors import Refused, did_you_mean
from pipeline.wording import setting

# A task is a task_id within its environment. Without a task_id it is a group, whose id holds only in its run and step.
_TASK = """environment, task_id,
    case when task_id is not null then null
        when group_id is not null then to_json((run_id, step, group_id))::text
        else group_key::text end as own_group"""
_KS = (*range(1, 17), *(2**power for power in range(5, 11)))
_NORMAL_QUANTILE = 1.959963984540054
_FIRST_T_QUANTILES = (12.7062, 4.3027, 3.1824, 2.7764, 2.5706, 2.4469, 2.3646)


@dataclass(frozen=True)
class Score:
    """How a set of counted records scored. A mean over no records is None."""

    records: int
    scored: int
    failed: int
    tasks: int
    # With failures as 0.
    mean: float | None
    # The 95% interval of `mean`, clustered by task. None for fewer than two tasks.
    interval: tuple[float, float] | None
    mean_without_failures: float | None
    recorded_mean: float | None
    # By k: the chance that any, or all, of one model's k attempts at a task pass.
    pass_at_k: dict[int, float]
    pass_hat_k: dict[int, float]
    # By k: the tasks with at least k attempts, counted once for each model.
    tasks_at_k: dict[int, int]


@dataclass(frozen=True)
class Slice:
    """The score of the records that share one value of a column."""

    value: object
    score: Score


@dataclass(frozen=True)
class _AlikeTasks:
    """Tasks with the same numbers of attempts and passes, and their sums."""

    slice: object
    # [attempts, passes] for each model that tried one such task.
    by_model: list[list[int]]
    tasks: int
    scored: int
    graded: int
    reward: float
    recorded: float
    # The squared distances of the tasks' summed rewards from their mean.
    squares: float

    @property
    def attempts(self) -> int:
        return sum(attempts for attempts, _ in self.by_model)


def t_quantile(degrees: int) -> float:
    """Student's t at 97.5%, by a series in 1/degrees, and from a table where that is poor."""
    if degrees <= len(_FIRST_T_QUANTILES):
        return _FIRST_T_QUANTILES[degrees - 1]
    z = _NORMAL_QUANTILE
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def _interval(tallies: Sequence[_AlikeTasks], mean: float, records: int) -> tuple[float, float] | None:
    tasks = sum(alike.tasks for alike in tallies)
    if tasks < 2:
        return None
    squares = 0.0
    for alike in tallies:
        # Such a task's summed reward, against what its attempts would have at the overall mean.
        gap = alike.reward / alike.tasks - alike.attempts * mean
        squares += alike.squares + alike.tasks * gap * gap
    margin = t_quantile(tasks - 1) * sqrt(squares * tasks / (tasks - 1)) / records
    return mean - margin, mean + margin


def _mean_chance(outcomes: Counter[tuple[int, int]], k: int) -> float:
    """The chance that k attempts drawn from a task are all hits. `outcomes` counts tasks by (attempts, hits)."""
    chances = (tasks * (comb(hits, k) / comb(attempts, k)) for (attempts, hits), tasks in outcomes.items())
    return sum(chances) / outcomes.total()


def _score(tallies: Sequence[_AlikeTasks]) -> Score:
    passes_by_task = Counter[tuple[int, int]]()
    for alike in tallies:
        for attempts, passes in alike.by_model:
            passes_by_task[attempts, passes] += alike.tasks
    pass_at_k = {}
    pass_hat_k = {}
    tasks_at_k = {}
    for k in _KS:
        passing = Counter({(n, passes): tasks for (n, passes), tasks in passes_by_task.items() if n >= k})
        if not passing or 2 * passing.total() < passes_by_task.total():
            break
        failing = Counter({(n, n - passes): tasks for (n, passes), tasks in passing.items()})
        pass_at_k[k] = 1 - _mean_chance(failing, k)
        pass_hat_k[k] = _mean_chance(passing, k)
        tasks_at_k[k] = passing.total()

    records = sum(alike.tasks * alike.attempts for alike in tallies)
    scored = sum(alike.scored for alike in tallies)
    graded = sum(alike.graded for alike in tallies)
    reward = sum(alike.reward for alike in tallies)
    return Score(
        records=records,
        scored=scored,
        failed=records - scored,
        tasks=sum(alike.tasks for alike in tallies),
        mean=reward / records if records else None,
        interval=_interval(tallies, reward / records, records) if records else None,
        mean_without_failures=reward / scored if scored else None,
        recorded_mean=sum(alike.recorded for alike in tallies) / graded if graded else None,
        pass_at_k=pass_at_k,
        pass_hat_k=pass_hat_k,
        tasks_at_k=tasks_at_k,
    )


def _tally(database: Database, slice_by: str, min_reward: float) -> list[_AlikeTasks]:
    return database.rows_as(
        _AlikeTasks,
        f"""
        with counted as (
            select {slice_by} as slice, {_TASK}, model, eval_reward, reward as recorded
            from decisions where {IS_COUNTED}
        ), by_task_and_model as (
            select * exclude (eval_reward, recorded),
                [count(*), count(*) filter (eval_reward >= $min_reward)] as outcome,
                count(eval_reward) as scored, coalesce(sum(eval_reward), 0) as summed_reward,
                count(recorded) as graded, coalesce(sum(recorded), 0) as summed_grades
            from counted group by all
        ), by_task as (
            select slice, list_sort(list(outcome)) as by_model, sum(scored) as scored, sum(graded) as graded,
                sum(summed_reward) as summed_reward, sum(summed_grades) as summed_grades
            from by_task_and_model group by slice, environment, task_id, own_group
        )
        select slice, by_model, count(*) as tasks, sum(scored) as scored, sum(graded) as graded,
            sum(summed_reward) as reward, sum(summed_grades) as recorded, var_pop(summed_reward) * count(*) as squares
        from by_task group by all order by all
        """,
        min_reward=min_reward,
    )


def score_run(database: Database, min_reward: float) -> Score:
    """The score of all counted records. An attempt passes with an `eval_reward` of at least `min_reward`."""
    return _score(_tally(database, "null", min_reward))


def score_slices(database: Database, column: str, min_reward: float) -> list[Slice]:
    """A score for each value of a column of `decisions`."""
    if column not in database.columns:
        hint = did_you_mean(column, database.columns)
        keep = setting("input.keep", [*database.run.manifest.settings.input.keep, column])
        raise Refused(f"--by {column}: there is no such column.{hint} If the records have it, run again with {keep}.")
    tallies = _tally(database, f"decisions.{identifier(column)}", min_reward)
    return [Slice(value, _score(list(alike))) for value, alike in groupby(tallies, key=lambda each: each.slice)]
