"""`admit diff`: show what changed between two runs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict

from pipeline.analysis.comparison import setting_text
from pipeline.analysis.decision_table import label_of
from pipeline.analysis.difference import Difference, difference
from pipeline.analysis.reward_terms import term_label
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import indented, show, table
from pipeline.runs.folder import open_folder

# Keys that `--json` has only if a rule, a component or a penalty gives them something to hold.
_OPTIONAL_KEYS = ("gained_by_rule", "lost_by_rule", "terms")


def _with_rules(by_decision: Mapping[str, int], by_rule: Mapping[str, int]) -> dict[str, int]:
    """The counts, with `filtered` split by rule."""
    counts = {decision: count for decision, count in by_decision.items() if decision != "filtered"}
    return counts | {label_of("filtered", rule): count for rule, count in by_rule.items()}


def _section(title: str, cause: str, counts: Mapping[str, int]) -> Iterator[str]:
    yield ""
    yield f"{title}: {sum(counts.values()):,}"
    if counts:
        largest_first = sorted(counts, key=counts.__getitem__, reverse=True)
        yield from indented(table((cause, "records"), ((name, f"{counts[name]:,}") for name in largest_first)))


def _lines(found: Difference, a: str, b: str) -> Iterator[str]:
    for label, path, admitted in zip("AB", (a, b), found.admitted, strict=True):
        yield f"{label}  {path}: {admitted:,} admitted"
    yield "They read the same input." if found.same_input else "Their inputs differ; records are matched by id."
    yield ""
    if found.settings:
        settings = [(key, *map(setting_text, values)) for key, values in found.settings.items()]
        yield from table(("setting", "A", "B"), settings)
    else:
        yield "The settings are the same."
    if found.terms:
        yield ""
        terms = [(term_label(column), *means) for column, means in found.terms.items()]
        yield from table(("mean over the admitted", "A", "B"), terms)
    yield from _section("Gained", "decision in A", _with_rules(found.gained, found.gained_by_rule))
    yield from _section("Lost", "decision in B", _with_rules(found.lost, found.lost_by_rule))
    yield from _section("Advantages that changed sign", "from A to B", found.sign_changes)


def main(arguments: list[str]) -> int:
    """Run the command, and return its exit code."""
    parser = Parser("diff", "example:\n  admit diff runs/s/0 runs/s/1")
    parser.add_argument("a", metavar="A", help="a run folder or a series")
    parser.add_argument("b", metavar="B", help="the one to compare with it")
    parser.add_argument("--json", action="store_true", help="print one object")
    options = parser.parse_args(arguments)
    found = difference(open_folder(options.a), open_folder(options.b))
    if options.json:
        printed = {key: value for key, value in asdict(found).items() if value or key not in _OPTIONAL_KEYS}
        print(json.dumps(printed, indent=2))
    else:
        show(_lines(found, options.a, options.b))
    return 0
