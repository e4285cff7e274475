"""One record's way from what was recorded to what the trainer got."""

from dataclasses import dataclass
from typing import Any

from pipeline.analysis.database import Database
from pipeline.errors import Refused, did_you_mean
from pipeline.runs.manifest import Manifest
from pipeline.vocabulary import code_of
from pipeline.wording import MEANINGS, admitting_setting, describe_trip, including_flag

MOST_RECORDS = 5
MOST_MEMBERS = 32


@dataclass(frozen=True)
class Explanation:
    record: dict[str, Any]
    # Labelled steps, in order.
    steps: list[tuple[str, str]]
    group: list[dict[str, Any]]
    group_size: int


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.6g}"


def _training_reward(record: dict[str, Any], config: dict[str, Any]) -> str:
    if _is_included(record):
        return f"0, as for every record that {including_flag(record['ending'], config)} includes"
    steps = [f"reward.{key}" for key in ("weights", "range") if config["reward"][key]]
    return f"{_number(record['training_reward'])}, " + (f"after {' and '.join(steps)}" if steps else "as recorded")


def _is_included(record: dict[str, Any]) -> bool:
    return record["training_reward"] is not None and (record["ending"] != "done" or record["reward"] is None)


def _advantage(record: dict[str, Any], group: dict[str, Any], config: dict[str, Any]) -> str:
    settings = config["advantage"]
    if record["advantage"] is None:
        return "none: " + (
            "advantage.estimator=none" if settings["estimator"] == "none" else "it has no task_id or group_id"
        )
    against = f"{group['admitted']} admitted, with a mean shaped reward of {_number(group['mean'])}"
    also = f", and graded {' and '.join(settings['keep_in_baseline'])} records" if settings["keep_in_baseline"] else ""
    return f"{_number(record['advantage'])}, by {settings['estimator']} within its group ({against}{also})"


def _what_would_change_it(record: dict[str, Any], group: dict[str, Any], manifest: Manifest) -> str:
    decision, config, reason = record["decision"], manifest["config"], record["termination_reason"]
    match decision:
        case "admitted" if _is_included(record):
            return f"{including_flag(record['ending'], config)}=false would leave it out."
        case "admitted" if record["advantage"] == 0 and group["flat"]:
            return "train_on_zero_advantage=false would leave its group out."
        case "admitted":
            return "A filter (where, staleness.max_lag) would leave it out; no train_on_* flag would."
        case "invalid" | "pending" | "discarded":
            mend = {"invalid": " Mend the record.", "pending": " Run again once its capture is complete."}
            return "No setting admits it." + mend.get(decision, "")
        case "duplicate":
            return "input.on_conflict=keep_all, if ids are not unique and these are different rollouts."
        case "unknown_reason":
            return f"+input.endings.{code_of(reason)}=<its ending>" if reason else "input.default_reason=ENV_DONE"
        case "off_policy":
            current = (
                record["step"] if config["staleness"]["current_step"] is None else config["staleness"]["current_step"]
            )
            if current is None or record["policy_step"] is None or current < record["policy_step"]:
                return f"staleness.max_lag=null: its lag is unknown or negative (policy_step {record['policy_step']})."
            return f"staleness.max_lag={current - record['policy_step']} (now {config['staleness']['max_lag']})."
        case "filtered":
            return f"where=null (now: {config['where']})."
        case "withheld":
            trip = next((t for t in manifest["trips"] if t["run_id"] == record["run_id"]), None)
            if trip is None:
                return f"failure_limit.on_trip=drop_run: its own run is sound. {describe_trip(manifest['trips'][0])}"
            return f"A higher failure_limit.{trip['rule']}. {describe_trip(trip)}"
        case "small_group":
            return f"groups.min_size={group['eligible']}"
        case "all_fail" | "all_pass" if not config["train_on_zero_advantage"]:
            return f"{admitting_setting(decision)} train_on_zero_advantage=true"
        case "truncation" | "timeout" | "error" | "ungraded":
            return f"{admitting_setting(decision)} would include it, at a training reward of 0."
    return str(admitting_setting(decision))


def _explain(database: Database, manifest: Manifest, record: dict[str, Any]) -> Explanation:
    config = manifest["config"]
    members = database.rows(
        f"""select trajectory_id, source, row, termination_reason, reward, decision, shaped_reward, advantage,
            {{'size': count(*) over (), 'eligible': count(training_reward) over (), 'admitted': count(batch_id) over (),
              'mean': avg(shaped_reward) over (), 'flat': max(abs(advantage)) over () = 0}} as whole
        from decisions where group_key = $key limit {MOST_MEMBERS}""",
        key=record["group_key"],
    )
    group = next(iter([member.pop("whole") for member in members]), {"size": 0})
    path = next((file["path"] for file in manifest["inputs"] if file["source"] == record["source"]), record["source"])
    steps = [
        ("Source", f"{path}:{record['row']}"),
        ("Recorded", f"reason {record['termination_reason'] or 'none'}, reward {_number(record['reward'])}"),
        ("Ending", (record["ending"] or "unknown") + (f"; error: {record['error'][:300]}" if record["error"] else "")),
    ]
    if record["training_reward"] is not None:
        cost = record["training_reward"] - record["shaped_reward"]
        steps.append(("Training reward", _training_reward(record, config)))
        steps.append(
            (
                "Shaped reward",
                _number(record["shaped_reward"]) + (f", after a penalty of {_number(cost)}" if cost else ""),
            )
        )
    why = record["detail"] or MEANINGS[record["decision"]]
    steps.append(
        ("Decision", f"{record['decision']}: {why}" + ("; counts as a failure" if record["counts_as_failure"] else ""))
    )
    if record["decision"] == "admitted":
        steps.append(("Advantage", _advantage(record, group, config)))
        steps.append(("Batch", f"{record['batch_id']}, in group {record['group_index']}"))
    steps.append(("To change it", _what_would_change_it(record, group, manifest)))
    return Explanation(record, steps, members, group["size"])


def explain(database: Database, wanted: str) -> tuple[list[Explanation], int]:
    """The first few records with this `trajectory_id`, or at this `<source>:<row>`, and how many there are."""
    (run,) = database.runs.values()
    source, _, row = wanted.rpartition(":")
    counted = "select *, count(*) over () as matches from decisions"
    found = database.rows(f"{counted} where trajectory_id = $id limit {MOST_RECORDS}", id=wanted)
    if not found and row.isdecimal():
        found = database.rows(f"{counted} where source = $source and row::text = $row", source=source, row=row)
    if not found:
        like = database.rows(
            "select trajectory_id from decisions where starts_with(trajectory_id, $start) limit 500", start=wanted[:-2]
        )
        hint = did_you_mean(wanted, (each["trajectory_id"] for each in like))
        raise Refused(f"{run.path} has no record {wanted}.{hint} Give a trajectory_id, or <source>:<row>.")
    total = found[0]["matches"]
    return [
        _explain(database, run.manifest, {k: v for k, v in each.items() if k != "matches"}) for each in found
    ], total
