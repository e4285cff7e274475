"""How many records got each decision, why, and which setting changes that. The summary and the pages show it."""

from dataclasses import dataclass

from pipeline.analysis.sql_text import equals
from pipeline.config.policy import Policy
from pipeline.runs.manifest import Manifest
from pipeline.stages.rules import rule_for
from pipeline.vocabulary import Record

# The filters that are settings of their own. Any other name in `detail` is one of `rules`.
_FILTER_SETTINGS = ("where", "exclude_tasks")


@dataclass(frozen=True)
class DecisionRow:
    """The records with one decision, or those that one of the user's rules left out."""

    decision: str
    # The user's rule, for `filtered`.
    rule: str | None
    count: int
    # Of all records.
    share: float
    meaning: str
    setting: str | None
    # A predicate on `decisions` that selects them.
    where: str

    @property
    def label(self) -> str:
        """The decision, with the rule's name if it has one."""
        return label_of(self.decision, self.rule)


def label_of(decision: str, rule: str | None) -> str:
    """A decision with the name of the user's rule behind it, as in `filtered: short`."""
    return decision if rule is None else f"{decision}: {rule}"


def _filter_setting(rule: str) -> str:
    return rule if rule in _FILTER_SETTINGS else f"rules.{rule}"


def _filter_meaning(policy: Policy, rule: str) -> str:
    if rule == "exclude_tasks":
        return f"its task is listed in {policy.exclude_tasks}"
    predicate = policy.where if rule == "where" else policy.rules.get(rule)
    return f"doesn't meet {predicate}"


def _row_of_filter(manifest: Manifest, rule: str) -> DecisionRow:
    count = manifest.filtered_by[rule]
    return DecisionRow(
        decision="filtered",
        rule=rule,
        count=count,
        share=count / manifest.records,
        meaning=_filter_meaning(manifest.settings, rule),
        setting=_filter_setting(rule),
        where=f"{equals('decision', 'filtered')} and {equals('detail', rule)}",
    )


def _row_of_decision(manifest: Manifest, decision: str) -> DecisionRow:
    count = manifest.decisions[decision]
    return DecisionRow(
        decision=decision,
        rule=None,
        count=count,
        share=count / manifest.records,
        meaning=rule_for(decision).meaning,
        setting=rule_for(decision).setting,
        where=equals("decision", decision),
    )


def decision_rows(manifest: Manifest) -> list[DecisionRow]:
    """One row for each decision that occurs, `admitted` first. `filtered` has one for each rule."""
    rows = []
    for decision in sorted(manifest.decisions, key=lambda decision: decision != "admitted"):
        if decision == "filtered" and manifest.filtered_by:
            rows += [_row_of_filter(manifest, rule) for rule in manifest.filtered_by]
        else:
            rows.append(_row_of_decision(manifest, decision))
    return rows


def reason_for(record: Record) -> str:
    """Why a row of `decisions` got its decision, in a few words."""
    if record["decision"] == "filtered":
        return f"left out by {_filter_setting(record['detail'] or 'where')}"  # Format 1 stored no name.
    return str(record["detail"] or rule_for(record["decision"]).meaning)
