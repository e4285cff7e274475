"""Whether what is admitted has anything to teach."""

from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.findings.evidence import Finding, share
from pipeline.wording import admitting_setting

_FEWEST_RECORDS = 20
_FEWEST_ATTEMPTS = 4


def starved_trainer(database: Database) -> Iterator[Finding]:
    manifest = next(iter(database.runs.values())).manifest
    losses = {decision: count for decision, count in manifest["decisions"].items() if decision != "duplicate"}
    total = sum(losses.values())
    if total < _FEWEST_RECORDS or manifest["trips"]:
        return
    flat = database.row("select count(*) as records from decisions where advantage = 0")["records"]
    teaching = losses.get("admitted", 0) - flat
    if 4 * teaching < total:
        cause = max(losses := losses | {"admitted": flat}, key=losses.__getitem__)
        if cause in ("admitted", "all_fail", "all_pass", "zero_advantage"):
            remedy = "Sample more attempts a task, or tasks that the model solves only some of the time."
        else:
            remedy = (
                f"Mend that at its source, or weigh {admitting_setting(cause) or 'sampling more'} with admit sweep."
            )
        yield Finding(
            "starved_trainer",
            "The trainer is starved",
            f"{share(teaching, total)} records reach it with an advantage other than 0. The largest loss is "
            f"{losses[cause]:,} {'admitted with no contrast' if cause == 'admitted' else f'as {cause}'}.",
            remedy,
        )


def settled_tasks(database: Database) -> Iterator[Finding]:
    found = database.row(
        f"""with tasks as (
            select task_id, count(*) as attempts, count(*) filter (eval_reward >= 1) as won,
                count(*) filter (eval_reward <= 0) as lost
            from decisions where eval_reward is not null and task_id is not null
            group by run_id, environment, task_id having attempts >= {_FEWEST_ATTEMPTS})
        select count(*) as tasks,
            count(*) filter (won = attempts) as always,
            min(distinct task_id, 3) filter (won = attempts) as always_named,
            count(*) filter (lost = attempts) as never,
            min(distinct task_id, 3) filter (lost = attempts) as never_named,
            sum(pow((select sum(won) / sum(attempts) from tasks), attempts)) as always_by_chance,
            sum(pow((select sum(lost) / sum(attempts) from tasks), attempts)) as never_by_chance
        from tasks"""
    )
    remedies = {
        "always": "They cost samples and teach nothing. Retire them; train_on_all_pass=false keeps them out.",
        "never": "Check that they can be solved and that their grader works; train_on_all_fail=false keeps them out.",
    }
    for kind, remedy in remedies.items():
        count, tasks = found[kind], found["tasks"]
        if count >= 2 and (2 * count >= tasks or (10 * count >= tasks and count > 2 * found[f"{kind}_by_chance"] + 1)):
            yield Finding(
                f"{kind}_solved",
                f"Tasks that are {kind} solved",
                f"{share(count, tasks)} tasks with {_FEWEST_ATTEMPTS} or more scored attempts are {kind} solved, "
                f"such as {', '.join(found[f'{kind}_named'])}.",
                remedy,
            )
