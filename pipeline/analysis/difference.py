"""What changed from one run to another."""

from collections import Counter
from typing import Any

from pipeline.analysis.comparison import differing_settings
from pipeline.analysis.database import Database
from pipeline.analysis.sql_text import literal
from pipeline.runs.manifest import RunFolder
from pipeline.vocabulary import IDENTITY

ABSENT = "not in the input"


def _inputs(run: RunFolder) -> list[tuple[str, str]]:
    return [(file["source"], file["fingerprint"]) for file in run.manifest["inputs"]]


def _pairs(a: str, b: str, line_for_line: bool) -> str:
    """Each record of A beside itself in B."""
    if line_for_line:
        one, other = (f"(select decision, advantage from decisions where run = {literal(run)})" for run in (a, b))
        return f"{one} a positional join {other} b"
    # Copies of one id are told apart by their order, with the one that was kept first.
    identity = ", ".join(IDENTITY)
    copy = f"row_number() over (partition by {identity} order by decision in ('duplicate', 'invalid'), source, row)"
    one, other = (f"(select *, {copy} as copy from decisions where run = {literal(run)})" for run in (a, b))
    return f"{one} a full join {other} b on " + " and ".join(
        f"a.{c} is not distinct from b.{c}" for c in (*IDENTITY, "copy")
    )


def difference(a: RunFolder, b: RunFolder) -> dict[str, Any]:
    settings = differing_settings([a.manifest, b.manifest])
    same_input = _inputs(a) == _inputs(b)
    line_for_line = same_input and a.manifest["records"] == b.manifest["records"] and "input.order_by" not in settings
    with Database([a, b]) as database:
        labels = list(database.runs)
        changes = database.rows(
            f"""select a.decision as before, b.decision as after, sign(a.advantage) as was, sign(b.advantage) as now,
                count(*) as records
            from {_pairs(labels[0], labels[-1], line_for_line)} group by all order by all"""
        )
    gained, lost, signs = Counter[str](), Counter[str](), Counter[str]()
    words = {1: "positive", 0: "zero", -1: "negative"}
    for change in changes:
        before, after, was, now, records = change.values()
        if after == "admitted" != before:
            gained[before or ABSENT] += records
        elif before == "admitted" != after:
            lost[after or ABSENT] += records
        elif was != now and None not in (was, now):
            signs[f"{words[was]} to {words[now]}"] += records
    return {
        "settings": settings,
        "same_input": same_input,
        "admitted": [run.manifest["decisions"].get("admitted", 0) for run in (a, b)],
        "gained": dict(gained.most_common()),
        "lost": dict(lost.most_common()),
        "sign_changes": dict(signs.most_common()),
    }
