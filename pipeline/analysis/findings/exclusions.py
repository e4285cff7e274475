"""Whether what is left out skews training, or is left out for the wrong reason."""

from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.findings.evidence import Finding, beyond_chance, share

# Group rules are meant to fall on some tasks, and a trip falls on everything.
LEFT_OUT = "decision in ('truncation', 'timeout', 'error', 'ungraded', 'off_policy', 'filtered')"
COUNTED = "(from decisions where eval_outcome is not null)"
_MOST_NAMED = 5


def _stands_out(out: int, count: int, all_out: int, total: int, looks: int) -> bool:
    """Whether a part loses at least twice the share that the rest does, and a tenth more."""
    if count in (0, total):
        return False
    rest = (all_out - out) / (total - count)
    return out / count >= max(2 * rest, rest + 0.1) and beyond_chance(out, count, max(rest, 1 / (total - count)), looks)


def long_rollouts_excluded(database: Database) -> Iterator[Finding]:
    lengths = database.rows(
        f"""select output_tokens, count(*) as records, count(*) filter ({LEFT_OUT}) as out
        from {COUNTED} where output_tokens is not null group by 1 order by 1 desc"""
    )
    total, all_out = (sum(each[key] for each in lengths) for key in ("records", "out"))
    count = out = 0
    for each in lengths:
        count, out = count + each["records"], out + each["out"]
        if 5 * count < total:
            continue
        if _stands_out(out, count, all_out, total, 1):
            yield Finding(
                "long_rollouts_excluded",
                "Exclusions fall on long rollouts",
                f"Of the longest rollouts ({each['output_tokens']:,} output tokens or more), {share(out, count)} were "
                f"left out, against {share(all_out - out, total - count)} of the others.",
                "The trainer never sees what running long costs. Raise the budget, or let cut-offs train at 0 with "
                "train_on_truncation=true or train_on_timeout=true.",
            )
        return


def uneven_exclusions(database: Database) -> Iterator[Finding]:
    tasks = "if(environment is null, task_id, environment || '/' || task_id)"
    for kind, label, key in (("environments", "environment", "environment"), ("tasks", tasks, "environment, task_id")):
        parts = database.rows(
            f"""select *, sum(records) over () as total, sum(out) over () as all_out, count(*) over () as looks
            from (select {label} as name, count(*) as records, count(*) filter ({LEFT_OUT}) as out
                  from {COUNTED} group by {key}) where name is not null
            qualify out / records > 1.1 * all_out / total order by out / records * sqrt(out) desc, name limit 1000"""
        )
        hit = [p for p in parts if _stands_out(p["out"], p["records"], p["all_out"], p["total"], p["looks"])]
        if hit:
            named = "; ".join(f"{part['name']}: {share(part['out'], part['records'])}" for part in hit[:_MOST_NAMED])
            more = f"; and {len(hit) - _MOST_NAMED:,} more" if len(hit) > _MOST_NAMED else ""
            yield Finding(
                f"uneven_{kind}",
                f"Exclusions fall on some {kind}",
                f"Left out in all: {share(hit[0]['all_out'], hit[0]['total'])}. In {named}{more}.",
                f"These {kind} are under-represented in training. Check their limits, sandboxes and graders: "
                f"admit eval RUN --by {key.split()[-1]}",
            )


def errors_at_the_budget(database: Database) -> Iterator[Finding]:
    # With no recorded budget, a pile of errors at the greatest length gives one away.
    errors, at_budget = database.row(
        f"""select count(*) as errors,
            count(*) filter (output_tokens = coalesce(token_budget, (
                select max(output_tokens) from {COUNTED} having min(output_tokens) < max(output_tokens)))) as at_budget
        from {COUNTED} where ending = 'error'"""
    ).values()
    if at_budget >= 3 and beyond_chance(at_budget, errors, 0.01):
        yield Finding(
            "errors_at_the_budget",
            "Errors that are really cut-offs",
            f"{share(at_budget, errors)} errors stopped exactly at the token budget.",
            "A cut-off reply probably crashed the harness. Have it record TRUNCATION when finish_reason is length; "
            "if these have a code of their own, +input.endings.<CODE>=truncation mends this run.",
        )


def cut_off_with_full_reward(database: Database) -> Iterator[Finding]:
    cut_off, passed = database.row(
        f"select count(*) as n, count(*) filter (reward >= 1) as passed from {COUNTED} where ending = 'truncation'"
    ).values()
    if passed:
        yield Finding(
            "cut_off_with_full_reward",
            "Cut-off rollouts with full reward",
            f"{share(passed, cut_off)} cut-off rollouts were graded 1 or more.",
            "Either the grader passes unfinished work, or the agent goes on after it has succeeded. Read a few: "
            "admit sql RUN \"select source, row from decisions where ending = 'truncation' and reward >= 1\"",
        )
