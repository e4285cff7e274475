"""`admit diff`."""

import json
from collections.abc import Iterator
from typing import Any

from pipeline.analysis.difference import difference
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import show, table
from pipeline.runs.manifest import open_folder

_SECTIONS = {
    "gained": ("Gained", "decision in A"),
    "lost": ("Lost", "decision in B"),
    "sign_changes": ("Advantages that changed sign", "from A to B"),
}


def _lines(found: dict[str, Any], a: str, b: str) -> Iterator[str]:
    for label, path, admitted in zip("AB", (a, b), found["admitted"], strict=True):
        yield f"{label}  {path}: {admitted:,} admitted"
    yield "They read the same input." if found["same_input"] else "Their inputs differ; records are matched by id."
    yield ""
    settings = [(key, *map(json.dumps, values)) for key, values in found["settings"].items()]
    yield from table(("setting", "A", "B"), settings) if settings else ["The settings are the same."]
    for key, (title, cause) in _SECTIONS.items():
        yield ""
        yield f"{title}: {sum(found[key].values()):,}"
        if found[key]:
            yield from (
                f"  {line}" for line in table((cause, "records"), ((k, f"{n:,}") for k, n in found[key].items()))
            )


def main(arguments: list[str]) -> int:
    parser = Parser("diff", "example:\n  admit diff runs/s/0 runs/s/1")
    parser.add_argument("a", metavar="A", help="a run folder")
    parser.add_argument("b", metavar="B", help="the run folder to compare with it")
    parser.add_argument("--json", action="store_true", help="print one object")
    options = parser.parse_args(arguments)
    found = difference(open_folder(options.a), open_folder(options.b))
    if options.json:
        print(json.dumps(found, indent=2))
    else:
        show(_lines(found, options.a, options.b))
    return 0
