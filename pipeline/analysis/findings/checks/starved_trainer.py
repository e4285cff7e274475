"""A run in which few records reach the trainer with anything to teach."""

from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.decision_table import DecisionRow, decision_rows
from pipeline.analysis.findings.finding import Finding, Severity, share

_FEWEST_RECORDS = 20
_LEAST_SHARE = 0.25
_FLAT_GROUPS = ("all_fail", "all_pass", "zero_advantage")
_MORE_CONTRAST = "Sample more attempts a task, or tasks that the model solves only some of the time."


def _advice(loss: DecisionRow) -> str:
    if loss.decision in _FLAT_GROUPS:
        return _MORE_CONTRAST
    if loss.setting is None:
        return "No setting admits them, so mend that at its source."
    return f"Mend that at its source, or weigh {loss.setting} in a sweep."


def find(database: Database) -> Iterator[Finding]:
    """Whether under a quarter of the records train with an advantage other than 0. A trip has its own finding."""
    manifest = database.run.manifest
    total = manifest.records - manifest.decisions.get("duplicate", 0)
    if total < _FEWEST_RECORDS or manifest.trips:
        return
    flat = database.count("advantage = 0")
    teaching = manifest.admitted - flat
    if teaching >= _LEAST_SHARE * total:
        return
    losses = [row for row in decision_rows(manifest) if row.decision not in ("admitted", "duplicate")]
    largest = max(losses, key=lambda row: row.count, default=None)
    if largest is None or largest.count <= flat:
        loss = f"{flat:,} admitted with no contrast"
        advice = _MORE_CONTRAST
        where = "advantage = 0"
    else:
        loss = f"{largest.count:,} as {largest.label}"
        advice = _advice(largest)
        where = largest.where
    yield Finding(
        code="starved_trainer",
        title="The trainer is starved",
        evidence=(
            f"{share(teaching, total)} records reach it with an advantage other than 0. The largest loss is {loss}."
        ),
        next_step=advice,
        severity=Severity.WASTEFUL,
        where=where,
    )
