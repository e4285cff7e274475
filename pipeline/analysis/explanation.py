"""One record's way from what was recorded to what the trainer got."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.analysis.database import Database
from pipeline.analysis.decision_table import reason_for
from pipeline.analysis.reward_terms import Term, components_of, penalties_of
from pipeline.config.policy import Policy
from pipeline.runs.folder import RunFolder
from pipeline.runs.manifest import Manifest
from pipeline.stages.rules import Case, rule_for
from pipeline.vocabulary import Record

_MOST_MEMBERS = 32
_LONGEST_ERROR = 300


@dataclass(frozen=True)
class Step:
    """One labelled line of an explanation."""

    label: str
    text: str


@dataclass(frozen=True)
class GroupFacts:
    """What an explanation says of a record's whole group. A record with no group has the defaults."""

    size: int = 0
    eligible: int = 0
    admitted: int = 0
    mean_shaped_reward: float | None = None
    # Whether every advantage in it is 0.
    is_flat: bool = False


@dataclass(frozen=True)
class Member:
    """A record of the explained one's group."""

    trajectory_id: str
    source: str
    row: int
    termination_reason: str | None
    reward: float | None
    decision: str
    shaped_reward: float | None
    advantage: float | None


@dataclass(frozen=True)
class Explanation:
    """A row of `decisions`, the steps that led to it, and the first few records of its group."""

    record: Record
    steps: list[Step]
    group: list[Member]
    group_size: int


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.6g}"


def _describe_term(term: Term) -> str:
    weight = "" if term.weight is None else f" x {_number(term.weight)}"
    return f"{term.name} {_number(term.value)}{weight}"


def _describe_terms(terms: list[Term]) -> str:
    return ", ".join(map(_describe_term, terms))


def _describe_measure(name: str, value: object) -> str:
    return f"{name} {_number(value) if isinstance(value, float | None) else value}"


def _source(record: Record, manifest: Manifest) -> str:
    paths = (file.path for file in manifest.inputs if file.source == record["source"])
    return f"{next(paths, record['source'])}:{record['row']}"


def _training_reward(record: Record, policy: Policy) -> str:
    if record["included"]:
        return f"0, as for every record that {policy.including_flag(record['ending'])} includes"
    reward = policy.reward
    applied = {
        "reward.weights": reward.weights,
        f"reward.formula ({reward.formula})": reward.formula,
        "reward.range": reward.range,
    }
    steps = " and ".join(name for name, value in applied.items() if value)
    origin = f"after {steps}" if steps else "as recorded"
    return f"{_number(record['training_reward'])}, {origin}"


def _shaped_reward(record: Record, policy: Policy) -> str:
    text = _number(record["shaped_reward"])
    cost = record["training_reward"] - record["shaped_reward"]
    penalties = penalties_of(record, policy)
    if cost or penalties:
        text += f", after a penalty of {_number(cost)}"
    return f"{text} ({_describe_terms(penalties)})" if penalties else text


def _advantage(record: Record, group: GroupFacts, policy: Policy) -> str:
    settings = policy.advantage
    if settings.estimator == "none":
        return "none: advantage.estimator=none"
    if record["advantage"] is None:
        return "none: it has no task_id or group_id"
    baseline = f"{group.admitted} admitted, with a mean shaped reward of {_number(group.mean_shaped_reward)}"
    if settings.keep_in_baseline:
        baseline += f", and graded {' and '.join(settings.keep_in_baseline)} records"
    whitened = f", then whitened over its batch's {settings.whiten}" if settings.whiten else ""
    return f"{_number(record['advantage'])}, by {settings.estimator} within its group ({baseline}){whitened}"


def _policy_for(record: Record, run: RunFolder) -> Policy:
    """In a series, the policy of the run that made the record's batch, or else its group. By default the last one."""
    number = "group_key" if record["batch_id"] is None else "batch_id"
    if record[number] is not None and record["decision"] not in ("pending", "remainder"):
        for part in run.parts[:-1]:
            if record[number] < getattr(part.manifest.in_series.next_numbers, number):
                return part.manifest.settings
    return run.manifest.settings


def _steps(record: Record, group: GroupFacts, manifest: Manifest, policy: Policy) -> Iterator[Step]:
    yield Step("Source", _source(record, manifest))
    yield Step("Recorded", f"reason {record['termination_reason'] or 'none'}, reward {_number(record['reward'])}")
    error = f"; error: {record['error'][:_LONGEST_ERROR]}" if record["error"] else ""
    yield Step("Ending", (record["ending"] or "unknown") + error)
    if policy.measure_names:
        yield Step("Measures", ", ".join(_describe_measure(name, record.get(name)) for name in policy.measure_names))
    components = components_of(record, policy)
    if components:
        yield Step("Components", _describe_terms(components))
    if record["training_reward"] is not None:
        yield Step("Training reward", _training_reward(record, policy))
        yield Step("Shaped reward", _shaped_reward(record, policy))
    failure = "; counts as a failure" if record["counts_as_failure"] else ""
    yield Step("Decision", f"{record['decision']}: {reason_for(record)}{failure}")
    if record["decision"] == "admitted":
        yield Step("Advantage", _advantage(record, group, policy))
        yield Step("Batch", f"{record['batch_id']}, in group {record['group_index']}")
    case = Case(record, policy, manifest.trips, eligible_in_group=group.eligible, group_is_flat=group.is_flat)
    yield Step("To change it", rule_for(record["decision"]).remedy(case))


def steps_of(record: Record, group: GroupFacts, run: RunFolder) -> list[Step]:
    """The steps that led to a row of `decisions`, in order. This asks the database nothing."""
    return list(_steps(record, group, run.manifest, _policy_for(record, run)))


def group_facts(database: Database, group_key: int | None) -> GroupFacts:
    """The facts of one group."""
    return database.row_as(
        GroupFacts,
        """select count(*) as size, count(training_reward) as eligible, count(batch_id) as admitted,
            avg(shaped_reward) as mean_shaped_reward, coalesce(max(abs(advantage)) = 0, false) as is_flat
        from decisions where group_key = $key""",
        key=group_key,
    )


def explain_record(database: Database, record: Record) -> Explanation:
    """The explanation of one row of `decisions`."""
    members = database.rows_as(
        Member,
        f"""select trajectory_id, source, row, termination_reason, reward, decision, shaped_reward, advantage
        from decisions where group_key = $key limit {_MOST_MEMBERS}""",
        key=record["group_key"],
    )
    group = group_facts(database, record["group_key"])
    return Explanation(record, steps_of(record, group, database.run), members, group.size)
