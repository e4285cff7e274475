"""`admit explain`."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from pipeline.analysis.database import Database
from pipeline.analysis.explanation import Explanation, explain
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import show, table
from pipeline.runs.manifest import open_folder
from pipeline.wording import counted

_COLUMNS = ("trajectory_id", "termination_reason", "reward", "decision", "shaped_reward", "advantage")


def _lines(explanation: Explanation, key: list[str]) -> Iterator[str]:
    record = explanation.record
    yield record["trajectory_id"]
    yield from (f"  {label:<17}{text}" for label, text in explanation.steps)
    yield ""
    if explanation.group:
        shared = ", ".join(f"{name}={record[name]}" for name in key if record.get(name) is not None)
        yield f"Its group ({shared or 'itself alone'}): {counted(explanation.group_size, 'record')}"
        rows = (
            (">" if all(member[k] == record[k] for k in ("source", "row")) else "", *(member[c] for c in _COLUMNS))
            for member in explanation.group
        )
        yield from table(("", *_COLUMNS), rows)
        yield ""


def main(arguments: list[str]) -> int:
    parser = Parser("explain", "example:\n  admit explain runs/sample math-3-s3-0")
    parser.add_argument("run", metavar="RUN", help="a run folder")
    parser.add_argument("id", metavar="ID", help="a trajectory_id, or <source>:<row>")
    parser.add_argument("--json", action="store_true", help="print an array with one object a record")
    options = parser.parse_args(arguments)
    run = open_folder(options.run)
    with Database([run]) as database:
        explanations, total = explain(database, options.id)
    if options.json:
        print(json.dumps([asdict(each) | {"steps": dict(each.steps)} for each in explanations], indent=2, default=str))
        return 0
    if total > 1:
        rest = (
            f" These are the first {len(explanations)}; name another by <source>:<row>."
            if total > len(explanations)
            else ""
        )
        show([f"{total:,} records have this id.{rest}", ""])
    show(line for each in explanations for line in _lines(each, run.manifest["group_key"]))
    return 0
