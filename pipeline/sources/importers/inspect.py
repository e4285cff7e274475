"""Inspect: a log of samples, as `.json` or `.eval`."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile
from typing import Any

from pipeline.errors import Refused, did_you_mean
from pipeline.sources.files import InputFile, suffixes
from pipeline.sources.importers import chat
from pipeline.sources.importers.common import (
    Context,
    Imported,
    Numbered,
    Object,
    Rollout,
    Unusable,
    converted,
    listed,
    run_named_after,
    total,
)
from pipeline.sources.importers.inspect_archive import open_log
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending

NAME = "inspect"
# Any other limit is a `truncation`, and any other stop reason is `done`.
ENDINGS: dict[str, Ending] = {
    "error": "error",
    "cancelled": "discarded",
    "invalidated": "discarded",
    "operator": "discarded",
    "time": "timeout",
    "working": "timeout",
    "max_tokens": "truncation",
    "model_length": "truncation",
}
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# Events repeat the conversation, with each model call's configuration and raw request.
_LEFT_OUT = (
    "messages", "sandbox", "setup", "files", "events", "events_data", "timelines", "transcript", "attachments",
    "error_retries.events",
)  # fmt: skip
_REFERENCES = ("attachment://", "tc://")
_COMPANION = re.compile(r"(.*)\.(shards|checkpoints)/")


def recognises(first: Object) -> bool:
    return isinstance(first.get("eval"), dict) and first["eval"].keys() >= {"task", "model"}


def side_files(files: list[InputFile]) -> Iterator[tuple[InputFile, str]]:
    logs = {file.path for file in files if file.path.endswith(".eval")}
    for file in files if logs else ():
        if (found := _COMPANION.match(file.path)) and f"{found[1]}.eval" in logs:
            yield file, f"among the {found[2]} of an Inspect log that is read"


def _resolved(value: Any, attachments: Object) -> Any:
    if type(value) is str:
        return attachments.get(value.partition("://")[2], value) if value.startswith(_REFERENCES) else value
    if type(value) is dict:
        return {name: _resolved(each, attachments) for name, each in value.items()}
    return [_resolved(each, attachments) for each in value] if type(value) is list else value


def _part(part: Object) -> Object:
    if part["type"] == "image":
        return {"type": "image_url", "image_url": {"url": part["image"]}}
    return {"type": "text", "text": part["text"]} if part["type"] == "text" else part


def _message(given: Object) -> Object:
    content, thoughts = given["content"], []
    if isinstance(content, list):
        # A redacted thought is ciphertext.
        thoughts = [p.get("summary" if p.get("redacted") else "reasoning") for p in content if p["type"] == "reasoning"]
        content = [_part(part) for part in content if part["type"] != "reasoning"]
        if all(part["type"] == "text" for part in content):
            content = "\n".join(part["text"] for part in content)
    if failure := given.get("error"):
        content = f"Error: {failure['message']}"
    return chat.message(
        given["role"],
        content,
        given.get("tool_calls"),
        tool_call_id=given.get("tool_call_id"),
        reasoning_content="\n".join(filter(None, thoughts)) or given.get("reasoning"),
    )


def _how_it_ended(sample: Object) -> tuple[str, Ending]:
    if sample.get("invalidation"):
        reason = "invalidated"
    elif error := sample.get("error"):
        reason = "cancelled" if error["message"].startswith(("CancelledError(", "Cancelled(")) else "error"
    elif limit := sample.get("limit"):
        return limit["type"], ENDINGS.get(limit["type"], "truncation")
    else:
        reason = dig(sample, "output.choices.0.stop_reason") or "completed"
    return reason, ENDINGS.get(reason, "done")


def _number(value: Any) -> Any:
    return _LETTERS.get(value, _WORDS.get(value.lower(), value)) if isinstance(value, str) else value


def _grades(sample: Object) -> Object:
    """Each scorer's value. One that gives several has `scorer.key` for each, too."""
    grades = {}
    for name, score in (sample.get("scores") or {}).items():
        grades[name] = value = _number(score["value"])
        if isinstance(value, dict):
            grades |= {f"{name}.{key}": _number(each) for key, each in value.items()}
    return grades


def _token_counts(sample: Object, model: Any) -> Object:
    """The model's usage, less what it spent as a grader."""
    usage = dig(sample.get("model_usage"), str(model))
    if usage is None:
        usage = dig(sample, "output.usage") or {}
        events: Iterable[Object] = ()
    else:
        events = dropwhile(lambda event: event.get("type") not in ("scorers", "scorer"), sample.get("events") or ())
    grading = [
        dig(event, "output.usage") or {}
        for event in events
        if event.get("event") == "model" and event.get("model") == model and event.get("cache") != "read"
    ]

    def count(*names: str) -> Any:
        whole = total(usage.get(name) for name in names)
        return whole and max(whole - sum(call.get(name) or 0 for call in grading for name in names), 0)

    return {
        "output_tokens": count("output_tokens"),
        "input_tokens": count("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write"),
    }


def _read_log(context: Context, log: Object, samples: Iterator[Numbered]) -> Iterator[Rollout]:
    model, task, task_id = (dig(log, f"eval.{name}") for name in ("model", "task", "task_id"))
    # `eval.run_id` is shared by several models. `task_id` is one log's, and that of its retries and conversions.
    run_id = f"{task}/{model}/{task_id}" if task_id else run_named_after(context.file.path)
    budget = dig(log, "plan.config.max_tokens") or dig(log, "eval.model_generate_config.max_tokens")
    scorer = context.request.scorer or dig(log, "results.scores.0.scorer")
    declared = str(dig(log, "eval.scorers.0.name")).rpartition("/")[2]
    seen: Object = {}

    def convert(sample: Object) -> Iterator[Imported]:
        nonlocal scorer
        grades = _grades(sample)
        seen.update(grades)
        if grades and not scorer:
            # The first scorer may have left this sample out, and the second must not stand in for it.
            scorer = declared if declared in grades or dig(log, "eval.scorers.1") else next(iter(grades))
        if isinstance(reward := grades.get(scorer or ""), dict):
            raise Unusable(f"its score has the parts {', '.join(reward)}; choose with input.scorer={scorer}.<part>")
        reason, ending = _how_it_ended(sample)
        attachments = sample.get("attachments") or dig(sample, "transcript.content")
        messages = _resolved(sample["messages"], attachments) if attachments else sample["messages"]
        fields = {
            "trajectory_id": sample.get("uuid") or f"{sample['id']}_epoch_{sample['epoch']}",
            "termination_reason": reason,
            "reward": reward,
            "run_id": run_id,
            "environment": task,
            "task_id": sample["id"],
            "model": model,
            "token_budget": budget,
            **_token_counts(sample, model),
            "error": dig(sample, "error.message"),
            "reward_components": {name: each for name, each in grades.items() if not isinstance(each, dict)} or None,
            "messages": [_message(each) for each in messages],
        }
        record = context.record(sample, fields, _LEFT_OUT, header)
        for name in record.keys() & {"input", "output", *context.request.keep} if attachments else ():
            record[name] = _resolved(record[name], attachments)
        yield record, ending

    header = {name: value for name, value in log.items() if name != "samples"}
    context.passed_over = "an Inspect log with no samples"
    for rollout in converted(samples, convert):
        context.passed_over = None
        yield rollout
    if (asked := context.request.scorer) and seen and asked not in seen:
        raise Refused(
            f"input.scorer={asked} is not a scorer of {context.file.source}.{did_you_mean(asked, seen)} "
            f"It has: {', '.join(seen)}."
        )


def read(context: Context) -> Iterator[Rollout]:
    if suffixes(context.file.path)[0] == "eval":
        with open_log(context.file) as (header, samples):
            yield from _read_log(context, header, samples)
    for row, log in context.values:
        if isinstance(log, dict) and "eval" in log:
            yield from _read_log(context, log, listed(log, "samples"))
        else:
            yield from _read_log(context, {}, iter([(row, log)]))
