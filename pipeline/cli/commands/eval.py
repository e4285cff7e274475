"""`admit eval`."""

import json
from collections.abc import Iterator
from math import isfinite
from typing import Any

from pipeline.analysis.database import Database
from pipeline.analysis.scores import evaluate
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import cell, show, table
from pipeline.runs.manifest import open_folder
from pipeline.wording import counted

EPILOG = """\
example:
  admit eval runs/a --by environment

Training flags and filters have no effect here. A cut-off rollout scores at most 0; an error or a missing grade failed.
"""


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _interval(score: dict[str, Any]) -> str:
    return " to ".join(map(_number, score["interval"] or [None]))


def _slice_row(score: dict[str, Any]) -> tuple[Any, ...]:
    counts = (score[key] for key in ("records", "failed", "tasks"))
    others = (score["mean_without_failures"], score["recorded_mean"], score["pass_at_k"].get("1"))
    return cell(score["value"]), *counts, _number(score["mean"]), _interval(score), *map(_number, others)


def _lines(score: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{counted(score['records'], 'counted record')} on {counted(score['tasks'], 'task')}: "
        f"{score['scored']:,} scored, {score['failed']:,} failed."
    )
    yield ""
    interval = f"  (95% interval by task: {_interval(score)})" if score["interval"] else ""
    yield f"Mean, failures as 0     {_number(score['mean'])}{interval}"
    yield f"Mean without failures   {_number(score['mean_without_failures'])}"
    yield f"Mean as recorded        {_number(score['recorded_mean'])}"
    if score["pass_at_k"]:
        yield ""
        yield f"Passing takes {score['min_reward']:g} or more. pass@k: any of k pass. pass^k: all do."
        rows = (
            (k, _number(score["pass_at_k"][k]), _number(score["pass_hat_k"][k]), n)
            for k, n in score["tasks_at_k"].items()
        )
        yield from table(("k", "pass@k", "pass^k", "tasks"), rows)
    if by := score.get("by"):
        yield ""
        slices = map(_slice_row, by["values"])
        header = ("records", "failed", "tasks", "mean", "95% interval", "without failures", "recorded", "pass@1")
        yield from table((by["column"], *header), slices)


def main(arguments: list[str]) -> int:
    parser = Parser("eval", EPILOG)
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("--by", metavar="COLUMN", help="also score each value of this column of decisions")
    parser.add_argument("--min-reward", type=float, default=1.0, metavar="R", help="the least reward that passes (1)")
    parser.add_argument("--json", action="store_true", help="print one object")
    options = parser.parse_args(arguments)
    if not isfinite(options.min_reward):
        parser.error("--min-reward must be a finite number")
    with Database([open_folder(options.run)]) as database:
        score = evaluate(database, options.by, options.min_reward)
    if options.json:
        print(json.dumps(score, indent=2, default=str))
    else:
        show(_lines(score))
    return 0
