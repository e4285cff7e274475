"""`admit explain`: show why a record got its decision."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pipeline.analysis.conversation import fetch_conversations
from pipeline.analysis.database import Database
from pipeline.analysis.explanation import Explanation, explain_record
from pipeline.analysis.lookup import Matches, find_records
from pipeline.analysis.reward_terms import reward_terms
from pipeline.cli.arguments import Parser
from pipeline.cli.conversation import conversation_lines
from pipeline.cli.terminal import show, table
from pipeline.conversations.messages import Message
from pipeline.runs.folder import open_folder
from pipeline.runs.manifest import Manifest
from pipeline.wording import plural

EPILOG = """\
examples:
  admit explain runs/sample math-3-s3-0
  admit explain runs/sample rollouts.jsonl:7 --messages
"""
_COLUMNS = ("trajectory_id", "termination_reason", "reward", "decision", "shaped_reward", "advantage")


def _group_lines(explanation: Explanation, group_fields: Sequence[str]) -> Iterator[str]:
    record = explanation.record
    shared = ", ".join(f"{name} {record[name]}" for name in group_fields if record.get(name) is not None)
    yield f"Its group ({shared or 'itself alone'}): {plural(explanation.group_size, 'record')}"
    rows = []
    for member in explanation.group:
        is_explained = member.source == record["source"] and member.row == record["row"]
        rows.append((">" if is_explained else "", *(getattr(member, column) for column in _COLUMNS)))
    yield from table(("", *_COLUMNS), rows)


def _lines(explanation: Explanation, manifest: Manifest, messages: list[Message] | None) -> Iterator[str]:
    yield explanation.record["trajectory_id"]
    yield from (f"  {step.label:<17}{step.text}" for step in explanation.steps)
    yield ""
    if explanation.group:
        yield from _group_lines(explanation, manifest.group_fields)
        yield ""
    if messages:
        yield from conversation_lines(messages)
    elif messages is not None:
        yield "It has no messages. If they are in another field, make the run with input.columns.messages=FIELD."


def _as_json(explanation: Explanation, manifest: Manifest, messages: list[Message] | None) -> dict[str, object]:
    terms = reward_terms(explanation.record, manifest.settings)
    printed = asdict(explanation)
    printed["steps"] = {step.label: step.text for step in explanation.steps}
    printed["terms"] = {term.column: term.value for term in terms}
    if messages is not None:
        printed["messages"] = messages
    return printed


def _several_matches(matches: Matches) -> str:
    text = f"{matches.total:,} records have this id."
    if matches.total > len(matches.records):
        text += f" These are the first {len(matches.records)}; name another by <source>:<row>."
    return text


def main(arguments: list[str]) -> int:
    """Run the command, and return its exit code."""
    parser = Parser("explain", EPILOG)
    parser.add_argument("run", metavar="RUN", help="a run folder or a series")
    parser.add_argument("id", metavar="ID", help="a trajectory_id, or <source>:<row>")
    parser.add_argument("--messages", action="store_true", help="also print the conversation")
    parser.add_argument("--json", action="store_true", help="print an array with one object a record")
    options = parser.parse_args(arguments)
    run = open_folder(options.run)
    with Database([run]) as database:
        matches = find_records(database, options.id)
        explanations = [explain_record(database, record) for record in matches.records]
        conversations: Sequence[list[Message] | None] = [None] * len(explanations)
        if options.messages:
            conversations = fetch_conversations(database, matches.records)
    pairs = list(zip(explanations, conversations, strict=True))
    if options.json:
        print(json.dumps([_as_json(each, run.manifest, messages) for each, messages in pairs], indent=2, default=str))
        return 0
    if matches.total > 1:
        show([_several_matches(matches), ""])
    for explanation, messages in pairs:
        show(_lines(explanation, run.manifest, messages))
    return 0
