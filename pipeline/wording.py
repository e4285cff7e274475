"""The parts of messages: counted nouns, and settings and commands that can be pasted into a shell."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

# What Hydra takes for text, in a list or map, without quotes.
_PLAIN_WORD = re.compile(r"[A-Za-z_/][\w./-]*", re.ASCII)


def plural(number: int, noun: str) -> str:
    """A number with its noun: `1 batch`, `1,200 batches`."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{ending}"


def _hydra_value(value: object, *, nested: bool) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | tuple):
        return "[" + ",".join(_hydra_value(item, nested=True) for item in value) + "]"
    if isinstance(value, str) and nested and not _PLAIN_WORD.fullmatch(value):
        return "'" + value.replace("'", "\\'") + "'"
    return str(value)


def _shell_word(text: str) -> str:
    """The text as one word of a command. SQL's single quotes read best inside double ones, where that is safe."""
    if "'" in text and not re.search(r'["$`\\!]', text):
        return f'"{text}"'
    return shlex.quote(text)


def setting(key: str, value: object) -> str:
    """`key=value` as it is typed after `admit run`, quoted for a shell where it has to be."""
    return _shell_word(f"{key}={_hydra_value(value, nested=False)}")


def command(*words: object) -> str:
    """An `admit` command as it is typed into a shell: `command("report", path)`."""
    return " ".join(_shell_word(str(word)) for word in ("admit", *words))


def place_of(record: Mapping[str, Any]) -> str:
    """Where a row of `decisions` came from: `<source>:<row>`."""
    return f"{record['source']}:{record['row']}"


def describe_record(record: Mapping[str, Any]) -> str:
    """A row of `decisions` by its id and its place, or by its place alone if it has no id."""
    place = place_of(record)
    return place if record["trajectory_id"] == place else f"{record['trajectory_id']} ({place})"


# TRANSITIONAL: all below goes. Use stages.rules.rule_for, plural, and the models' own words.
MEANINGS = {
    "invalid": "can't be read",
    "duplicate": "another copy is kept",
    "pending": "its capture is not ready",
    "unknown_reason": "no known termination reason",
    "discarded": "stale or cancelled, so it says nothing of the policy",
    "truncation": "cut off",
    "timeout": "ran out of time",
    "error": "crashed",
    "ungraded": "finished with no grade",
    "off_policy": "sampled by a policy too old, too new or unknown",
    "filtered": "didn't pass the filter",
    "untrainable": "its tokens can't train",
    "withheld": "the failure limit tripped",
    "small_group": "too few of its group are eligible",
    "all_fail": "its whole group failed",
    "all_pass": "its whole group passed",
    "zero_advantage": "its group has no contrast",
    "remainder": "in a short last batch",
    "admitted": "trains",
}

_SETTINGS = {
    "duplicate": "input.on_conflict",
    "unknown_reason": "input.endings, input.default_reason",
    "truncation": "train_on_truncation=true",
    "timeout": "train_on_timeout=true",
    "error": "train_on_error=true",
    "ungraded": "train_on_error=true",
    "off_policy": "staleness.max_lag",
    "filtered": "where",
    "withheld": "failure_limit",
    "small_group": "groups.min_size",
    "all_fail": "train_on_all_fail=true",
    "all_pass": "train_on_all_pass=true",
    "zero_advantage": "train_on_zero_advantage=true",
    "remainder": "batch.drop_last=false",
}


def admitting_setting(decision: str) -> str | None:
    return _SETTINGS.get(decision)


def describe_trip(trip: Mapping[str, Any]) -> str:
    run = "It" if trip["run_id"] is None else f"Run {trip['run_id']}"
    span = "the last" if trip["rule"] == "max_rate" else "the first"
    return (
        f"{run} tripped failure_limit.{trip['rule']} at {describe_record(trip)}, "
        f"where {trip['failures']:,} of {span} {trip['among']:,} counted records had failed."
    )


def including_flag(ending: str, config: Mapping[str, Any]) -> str:
    """The flag by which a record with this ending, or a finished one with no grade, trains at 0."""
    if ending == "truncation" and config["density_aware_training"]:
        return "density_aware_training"
    return f"train_on_{'error' if ending == 'done' else ending}"


def describe_cause(cause: Mapping[str, Any]) -> str:
    what = cause["termination_reason"] + (" with no grade" if cause["ending"] == "done" else "")
    return f"{cause['count']:,} x {what}" + (f": {cause['error']}" if cause["error"] else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('ch', 'ss')) else 's'}"


def describe_outcome(manifest: Mapping[str, Any]) -> str:
    decisions, records = manifest["decisions"], manifest["records"]
    if manifest["status"] == "ready":
        return (
            f"Ready: {decisions['admitted']:,} of {counted(records, 'record')} admitted, "
            f"in {counted(manifest['groups'], 'group')} and {counted(manifest['batches'], 'batch')}."
        )
    if manifest["trips"]:
        return f"Failure limit exceeded, so no batch was handed over. {describe_trip(manifest['trips'][0])}"
    if not records:
        return "Nothing was admitted: the input holds no records."
    commonest = max(decisions, key=decisions.get)
    return f"Nothing was admitted: {decisions[commonest]:,} of {counted(records, 'record')} got {commonest}."
