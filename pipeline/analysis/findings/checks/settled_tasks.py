"""Tasks that are always solved, or never, and so teach nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.analysis.database import Database
from pipeline.analysis.findings.finding import Finding, Severity, share
from pipeline.wording import command

_FEWEST_ATTEMPTS = 4
# A crash says nothing of the task, but an attempt that ran out of time did not solve it.
_IS_TRY = "(eval_reward is not null or (eval_outcome is not null and ending = 'timeout')) and task_id is not null"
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


def _tasks(outcome: _Outcome) -> str:
    """The tasks that some model has tried often enough, with all models' `attempts` and those that were `hits`."""
    return f"""
        select environment, task_id, sum(tries) as attempts, sum(alike) as hits
        from (
            select environment, task_id, count(*) as tries, count(*) filter ({outcome.predicate}) as alike
            from decisions where {_IS_TRY} group by environment, task_id, model)
        group by environment, task_id having max(tries) >= {_FEWEST_ATTEMPTS}"""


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
        where=f"{_IS_TRY} and {_TASK} in (select {_TASK} from ({_tasks(outcome)}) where hits = attempts)",
        command=command("sql", database.run.path, query, "--out", f"{outcome.word}_solved.parquet"),
    )


def find(database: Database) -> Iterator[Finding]:
    """Whether many tasks are settled. One that any run or model ends differently is not."""
    for outcome in _OUTCOMES:
        found = database.row_as(
            _Settled,
            f"""with tried as ({_tasks(outcome)})
            select count(*) as tasks, count(*) filter (hits = attempts) as settled,
                min(distinct task_id, 3) filter (hits = attempts) as examples,
                sum(pow((select sum(hits) / sum(attempts) from tried), attempts)) as by_chance
            from tried""",
        )
        if found.is_many:
            yield _finding(database, outcome, found)
