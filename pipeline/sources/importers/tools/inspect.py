"""Inspect: a log of samples, as `.json` or `.eval`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from pipeline.conversations.chat import to_messages
from pipeline.conversations.tools import to_tools
from pipeline.conversations.usage import CallUsage, TokenCounts, from_sums, token_counts, total
from pipeline.errors import Refused, did_you_mean
from pipeline.sources.files import InputFile
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, Listing, Unusable, convert_each
from pipeline.sources.importers.ids import is_uuid, run_id_from
from pipeline.sources.importers.inspect_archive import open_archive
from pipeline.sources.importers.listing import plain_name
from pipeline.sources.importers.rows import SourceRow, Termination, items_of
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record
from pipeline.wording import setting

# Any other limit is a `truncation`, and any other stop reason is `done`.
_ENDINGS: dict[str, Ending] = {
    "error": "error",
    "cancelled": "discarded",
    "invalidated": "discarded",
    "operator": "discarded",
    "time": "timeout",
    "working": "timeout",
    "max_tokens": "truncation",
    "model_length": "truncation",
}
_LETTER_SCORES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORD_SCORES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
# Events repeat the conversation, with each model call's configuration and raw request.
_LEFT_OUT = (
    "messages", "sandbox", "setup", "files", "events", "events_data", "timelines", "transcript", "attachments",
    "error_retries.events",
)  # fmt: skip
_ATTACHMENT_PREFIXES = ("attachment://", "tc://")
_PART_OF_LOG = re.compile(r"(?P<log>.*)\.(?P<kind>shards|checkpoints)/")
_SHORT_UUID = re.compile(r"[0-9A-Za-z]{22}")
# Inspect's words when something that watches the model's tool calls stops it, as opposed to a person.
_STOPPED_BY_APPROVER = re.compile(r"approv|reviewer|sentinel|reject", re.IGNORECASE)
# Within these spans, the model has a conversation apart from the one outside.
_AGENT_SPANS = ("agent", "handoff", "tool", "subtask")


class Inspect(Importer):
    """Reads logs, and samples that were saved without their log."""

    name = "inspect"
    extensions = ("eval",)
    record_lists = ("samples",)

    def recognises(self, first: Record) -> bool:
        """A log, whose `eval` names the task and the model."""
        return isinstance(first.get("eval"), dict) and first["eval"].keys() >= {"task", "model"}

    def select(self, listing: Listing) -> None:
        """Pass over the shards and checkpoints of a log that is itself read."""
        archives = {file.path for file in listing.files if file.path.endswith(".eval")}
        if not archives:
            return
        for file in listing.files:
            part = _PART_OF_LOG.match(file.path)
            if part and f"{part['log']}.eval" in archives:
                listing.pass_over(file, f"among the {part['kind']} of an Inspect log that is read")

    def opens_itself(self, file: InputFile) -> bool:
        """An `.eval` file is a zip archive."""
        return plain_name(file).lower().endswith(".eval")

    def is_global_id(self, trajectory_id: str) -> bool:
        """A sample's `uuid`, which older logs lack."""
        is_short_uuid = _SHORT_UUID.fullmatch(trajectory_id) is not None
        return is_short_uuid or is_uuid(trajectory_id)

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for each epoch of each sample."""
        if self.opens_itself(context.file):
            with open_archive(context.file) as archive:
                yield from _Log(context, archive.header).read(archive.samples)
        for each in context.rows:
            if isinstance(each.value, dict) and "eval" in each.value:
                yield from _Log(context, each.value).read(items_of(each.value, "samples"))
            else:
                yield from _Log(context, {}).read(iter([each]))


class _ModelCalls(NamedTuple):
    """A sample's events in which the evaluated model was called."""

    # In order, for each agent; the first is the one that began.
    solving: list[list[Record]]
    grading: list[Record]


class _Log:
    """What one log's samples share."""

    def __init__(self, context: ImportContext, log: Record) -> None:
        self._context = context
        self._header = {name: value for name, value in log.items() if name != "samples"}
        self._model = dig(log, "eval.model")
        self._task = dig(log, "eval.task")
        self._budget = dig(log, "plan.config.max_tokens") or dig(log, "eval.model_generate_config.max_tokens")
        self._scorer = context.request.scorer or dig(log, "results.scores.0.scorer")
        self._scorers_seen: dict[str, None] = {}
        # `eval.run_id` is shared by several models. `task_id` is one log's, and that of its retries and conversions.
        task_id = dig(log, "eval.task_id")
        self._run_id = f"{self._task}/{self._model}/{task_id}" if task_id else run_id_from("inspect", log.get("eval"))

    def read(self, samples: Iterator[SourceRow]) -> Iterator[ImportedRow]:
        context = self._context
        context.passed_over = "an Inspect log with no samples"
        for imported in convert_each(samples, self._convert):
            context.passed_over = None
            yield imported
        asked = context.request.scorer
        seen = self._scorers_seen
        if asked and seen and asked not in seen:
            raise Refused(
                f"input.scorer={asked} is not a scorer of {context.file.source}.{did_you_mean(asked, seen)} "
                f"It has: {', '.join(seen)}."
            )

    def _convert(self, sample: Record) -> Iterator[Converted]:
        scores = _scores(sample)
        outcome = _outcome(sample)
        attachments = sample.get("attachments") or dig(sample, "transcript.content") or {}
        calls = _model_calls(sample, self._model)
        messages = _with_attachments(sample["messages"], attachments)
        tools = _with_attachments(dig(calls.solving, "0.-1.tools"), attachments)
        fields = {
            "trajectory_id": sample.get("uuid") or f"{sample['id']}_epoch_{sample['epoch']}",
            "termination_reason": outcome.reason,
            "reward": self._reward(scores),
            "run_id": self._run_id,
            "environment": self._task,
            "task_id": sample["id"],
            "model": self._model,
            "token_budget": self._budget,
            **_counts(sample, self._model, calls),
            "error": dig(sample, "error.message"),
            "reward_components": {name: each for name, each in scores.items() if not isinstance(each, dict)} or None,
            "messages": to_messages([_as_chat(each) for each in messages]),
            "tools": to_tools(tools) or None,
        }
        record = self._context.record(sample, fields, left_out=_LEFT_OUT, header=self._header)
        for name in record.keys() & {"input", "output", *self._context.request.keep}:
            record[name] = _with_attachments(record[name], attachments)
        yield Converted(record, outcome.ending)

    def _reward(self, scores: Record) -> Any:
        self._scorers_seen |= dict.fromkeys(scores)
        if scores and not self._scorer:
            declared = str(dig(self._header, "eval.scorers.0.name")).rpartition("/")[2]
            has_others = dig(self._header, "eval.scorers.1") is not None
            # The first scorer may have left this sample out, and the second must not stand in for it.
            self._scorer = declared if declared in scores or has_others else next(iter(scores))
        reward = scores.get(self._scorer or "")
        if isinstance(reward, dict):
            suggestion = setting("input.scorer", f"{self._scorer}.{next(iter(reward), '')}")
            raise Unusable(f"its score has the parts {', '.join(reward)}; choose one, as in {suggestion}")
        return reward


def _with_attachments(value: Any, attachments: Record) -> Any:
    """A value with each reference to an attachment replaced by its text."""
    if not attachments:
        return value
    if type(value) is str and value.startswith(_ATTACHMENT_PREFIXES):
        return attachments.get(value.partition("://")[2], value)
    if type(value) is dict:
        return {name: _with_attachments(each, attachments) for name, each in value.items()}
    if type(value) is list:
        return [_with_attachments(each, attachments) for each in value]
    return value


def _as_chat(given: Record) -> Record:
    """A message as the model read it: a tool's error in place of its result, and images as OpenAI has them."""
    content = given["content"]
    if given.get("error"):
        content = f"Error: {given['error']['message']}"
    elif isinstance(content, list):
        content = [_image(part) if part["type"] == "image" else part for part in content]
    return given | {"content": content}


def _image(part: Record) -> Record:
    return {"type": "image_url", "image_url": {"url": part["image"]}}


def _outcome(sample: Record) -> Termination:
    if sample.get("invalidation"):
        reason = "invalidated"
    elif sample.get("error"):
        was_cancelled = sample["error"]["message"].startswith(("CancelledError(", "Cancelled("))
        reason = "cancelled" if was_cancelled else "error"
    elif sample.get("limit"):
        kind = sample["limit"]["type"]
        if kind == "operator" and _was_stopped_by_approver(sample):
            return Termination(kind, "done")
        return Termination(kind, _ENDINGS.get(kind, "truncation"))
    else:
        reason = dig(sample, "output.choices.0.stop_reason") or "completed"
    return Termination(reason, _ENDINGS.get(reason, "done"))


def _was_stopped_by_approver(sample: Record) -> bool:
    events = sample.get("events") or ()
    if any("terminate" in (event.get("decision"), event.get("action")) for event in events):
        return True
    # Older logs give the reason only in the limit's event.
    in_events = (event.get("message") for event in events if event.get("event") == "sample_limit")
    reason = sample["limit"].get("reason") or next(in_events, None) or ""
    return _STOPPED_BY_APPROVER.search(reason) is not None


def _as_number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _LETTER_SCORES.get(value, _WORD_SCORES.get(value.lower(), value))


def _scores(sample: Record) -> Record:
    """Each scorer's value. One that gives several has `scorer.key` for each, too."""
    scores = {}
    for name, score in (sample.get("scores") or {}).items():
        value = score["value"]
        scores[name] = _as_number(value)
        if isinstance(value, dict):
            scores |= {f"{name}.{key}": _as_number(each) for key, each in value.items()}
    return scores


def _model_calls(sample: Record, model: str | None) -> _ModelCalls:
    agent_of_span: dict[str | None, str | None] = {}
    by_agent = defaultdict(list)
    grading = []
    is_grading = False
    for event in sample.get("events") or ():
        is_grading = is_grading or event.get("type") in ("scorers", "scorer")
        if event.get("event") == "span_begin":
            outer = agent_of_span.get(event.get("parent_id"))
            agent_of_span[event["id"]] = event["id"] if event.get("type") in _AGENT_SPANS else outer
        elif event.get("event") == "model" and event.get("model") == model:
            if is_grading:
                grading.append(event)
            else:
                by_agent[agent_of_span.get(event.get("span_id"))].append(event)
    return _ModelCalls(list(by_agent.values()), grading)


def _usage(usage: Record | None) -> CallUsage:
    usage = usage or {}
    prompt_parts = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
    return CallUsage(total(usage.get(name) for name in prompt_parts), usage.get("output_tokens"))


def _counts(sample: Record, model: str | None, calls: _ModelCalls) -> TokenCounts:
    """The model's usage, less what it spent as a grader."""
    by_call = token_counts(*([_usage(dig(event, "output.usage")) for event in own] for own in calls.solving))
    whole = _usage(dig(sample.get("model_usage"), str(model)))
    if any(whole):
        # An answer from Inspect's own cache is not in the model's usage.
        grading = [_usage(dig(event, "output.usage")) for event in calls.grading if event.get("cache") != "read"]
        billed = _less(whole.prompt, total(call.prompt for call in grading))
        written = _less(whole.completion, total(call.completion for call in grading))
    elif by_call["output_tokens"] is not None:
        return by_call
    else:
        billed, written = _usage(dig(sample, "output.usage"))
    counts = from_sums(billed, written, calls=sum(each["role"] == "assistant" for each in sample["messages"]))
    counts["input_tokens"] = by_call["input_tokens"] or counts["input_tokens"]
    return counts


def _less(whole: int | None, part: int | None) -> int | None:
    return None if whole is None else max(whole - (part or 0), 0)


IMPORTER = Inspect()
