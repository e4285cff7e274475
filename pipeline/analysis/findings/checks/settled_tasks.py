"""Tasks that are always solved, or never, and so teach nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.analysis.database import Database
from pipeline.analysis.findings.finding import Finding, Severity, share
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.analysis.sql_text import union
from pipeline.wording import command

_FEWEST_ATTEMPTS = 4
# A crash says nothing of the task, but an attempt that ran out of time did not solve it.
_IS_TRY = f"(eval_reward is not null or ({IS_COUNTED} and ending = 'timeout')) and task_id is not null"
_TASK = "(coalesce(environment, ''), task_id)"


@dataclass(frozen=True)
class _Outcome:
    """One way in which all of a task's attempts can go."""

    word: str
    # True for such an attempt.
    predicate: str
    # True for a row of the view `tasks` that has only such attempts.
    in_tasks_view: str
    # The flag that lets a group of them train.
    flag: str
    advice: str


_OUTCOMES = (
    _Outcome(
        word="always",
        predicate="eval_reward >= 1",
        in_tasks_view="pass_rate = 1",
        flag="train_on_all_pass",
        advice="They cost samples and teach nothing, so retire them.",
    ),
    _Outcome(
        word="never",
        predicate="coalesce(eval_reward, 0) <= 0",
        in_tasks_view="pass_rate = 0 and mean_reward <= 0",
        flag="train_on_all_fail",
        advice="Check that they can be solved, and that their grader works.",
    ),
)


@dataclass(frozen=True)
class _Settled:
    """How many of the tasks always have the outcome with this word."""

    word: str
    tasks: int
    settled: int
    examples: list[str] | None
    # How many would be settled if all tasks were equally hard.
    by_chance: float | None

    @property
    def is_many(self) -> bool:
        if self.settled < 2:
            return False
        beyond_chance = self.settled > 2 * (self.by_chance or 0) + 1
        return self.settled >= self.tasks / 2 or (self.settled >= self.tasks / 10 and beyond_chance)


def _tasks_query() -> str:
    """The tasks that some model has tried often enough, with all models' `attempts`.

    For each outcome, the column named by its word has the attempts that went that way.
    """
    counts = ", ".join(f"count(*) filter ({each.predicate}) as {each.word}" for each in _OUTCOMES)
    sums = ", ".join(f"sum({each.word}) as {each.word}" for each in _OUTCOMES)
    return f"""
        select environment, task_id, sum(tries) as attempts, {sums}
        from (
            select environment, task_id, count(*) as tries, {counts}
            from decisions where {_IS_TRY} group by environment, task_id, model)
        group by environment, task_id having max(tries) >= {_FEWEST_ATTEMPTS}"""


def _settled_query(outcome: _Outcome) -> str:
    """One `_Settled`, from the rows of `_tasks_query`, which are called `tried`."""
    hits = outcome.word
    return f"""
        select '{outcome.word}' as word, count(*) as tasks, count(*) filter ({hits} = attempts) as settled,
            min(distinct task_id, 3) filter ({hits} = attempts) as examples,
            sum(pow((select sum({hits}) / sum(attempts) from tried), attempts)) as by_chance
        from tried"""


def _finding(database: Database, outcome: _Outcome, found: _Settled) -> Finding:
    policy = database.run.manifest.settings
    advice = outcome.advice
    if getattr(policy, outcome.flag) and policy.train_on_zero_advantage:
        advice += f" {outcome.flag}=false keeps their groups out of training."
    query = f"select environment, task_id from tasks where attempts >= {_FEWEST_ATTEMPTS} and {outcome.in_tasks_view}"
    return Finding(
        code=f"{outcome.word}_solved",
        title=f"Tasks that are {outcome.word} solved",
        evidence=(
            f"{share(found.settled, found.tasks)} tasks with {_FEWEST_ATTEMPTS} or more attempts are {outcome.word} "
            f"solved, such as {', '.join(found.examples or ())}."
        ),
        next_step=f"{advice} The command below lists such tasks in a file that exclude_tasks reads.",
        severity=Severity.WASTEFUL,
        where=f"{_IS_TRY} and {_TASK} in (select {_TASK} from ({_tasks_query()}) where {outcome.word} = attempts)",
        command=command("sql", database.run.path, query, "--out", f"{outcome.word}_solved.parquet"),
    )


def find(database: Database) -> Iterator[Finding]:
    """Whether many tasks are settled. One that any run or model ends differently is not."""
    query = f"with tried as materialized ({_tasks_query()}) {union(map(_settled_query, _OUTCOMES))}"
    by_word = {found.word: found for found in database.rows_as(_Settled, query)}
    for outcome in _OUTCOMES:
        if by_word[outcome.word].is_many:
            yield _finding(database, outcome, by_word[outcome.word])
