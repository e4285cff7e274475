"""`admit eval`: score a run by its mean reward, pass@k and pass^k."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from math import isfinite

from pipeline.analysis.database import Database
from pipeline.analysis.scores import Score, Slice, score_run, score_slices
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import cell, show, table
from pipeline.runs.folder import open_folder
from pipeline.wording import plural

EPILOG = """\
example:
  admit eval runs/a --by environment

Training flags and filters have no effect here. A cut-off rollout scores at most 0; an error or a missing grade failed.
"""


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _interval(score: Score) -> str:
    return " to ".join(map(_number, score.interval)) if score.interval else "-"


def _score_lines(score: Score, min_reward: float) -> Iterator[str]:
    yield (
        f"{plural(score.records, 'counted record')} on {plural(score.tasks, 'task')}: "
        f"{score.scored:,} scored, {score.failed:,} failed."
    )
    yield ""
    interval = f"  (95% interval by task: {_interval(score)})" if score.interval else ""
    yield f"Mean, failures as 0     {_number(score.mean)}{interval}"
    yield f"Mean without failures   {_number(score.mean_without_failures)}"
    yield f"Mean as recorded        {_number(score.recorded_mean)}"
    if not score.tasks_at_k:
        return
    yield ""
    yield f"Passing takes {min_reward:g} or more. pass@k: any of k pass. pass^k: all do."
    rows = [(k, _number(score.pass_at_k[k]), _number(score.pass_hat_k[k]), n) for k, n in score.tasks_at_k.items()]
    yield from table(("k", "pass@k", "pass^k", "tasks"), rows)
    if score.tasks_at_k[1] > score.tasks:
        yield "A task counts here once for each model that tried it. --by model tells them apart."


def _slice_row(each: Slice) -> tuple[object, ...]:
    score = each.score
    others = map(_number, (score.mean_without_failures, score.recorded_mean, score.pass_at_k.get(1)))
    return cell(each.value), score.records, score.failed, score.tasks, _number(score.mean), _interval(score), *others


def _slice_lines(column: str, slices: Sequence[Slice]) -> list[str]:
    header = (column, "records", "failed", "tasks", "mean", "95% interval", "without failures", "recorded", "pass@1")
    return ["", *table(header, map(_slice_row, slices))]


def main(arguments: list[str]) -> int:
    """Run the command, and return its exit code."""
    parser = Parser("eval", EPILOG)
    parser.add_argument("run", metavar="RUN", help="a run folder or a series")
    parser.add_argument("--by", metavar="COLUMN", help="also score each value of this column of decisions")
    parser.add_argument("--min-reward", type=float, default=1.0, metavar="R", help="the least reward that passes (1)")
    parser.add_argument("--json", action="store_true", help="print one object")
    options = parser.parse_args(arguments)
    if not isfinite(options.min_reward):
        parser.error("--min-reward must be a finite number")
    with Database([open_folder(options.run)]) as database:
        slices = score_slices(database, options.by, options.min_reward) if options.by else []
        score = score_run(database, options.min_reward)
    if options.json:
        printed = asdict(score) | {"min_reward": options.min_reward}
        if options.by:
            values = [{"value": each.value, **asdict(each.score)} for each in slices]
            printed["by"] = {"column": options.by, "values": values}
        print(json.dumps(printed, indent=2, default=str))
    else:
        show(_score_lines(score, options.min_reward))
        if options.by:
            show(_slice_lines(options.by, slices))
    return 0
