"""NeMo Gym: JSON Lines with a Responses API request, its response and a reward, and a file of failed attempts."""

import re
from collections.abc import Iterator
from posixpath import dirname
from typing import Any, NamedTuple

from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Message
from pipeline.conversations.sequences import TokenFields, token_fields
from pipeline.conversations.tools import to_tools
from pipeline.conversations.turns import SequenceBuilder
from pipeline.conversations.usage import CallUsage, TokenCounts, from_sums, token_counts
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, Listing, Unusable, convert_each
from pipeline.sources.importers.ids import digest, run_id_from
from pipeline.sources.importers.listing import plain_name
from pipeline.sources.importers.rows import SourceRow, Termination
from pipeline.sources.json.text import encode, read_record
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record, ending_of

_REQUEST = "responses_create_params"
_TASK_INDEX = "_ng_task_index"
_FAILURE_CLASS = "_ng_failure_class"
_FAILURES = "_failures.jsonl"
_SIDE_FILE = re.compile(
    r".*_((materialized_inputs|reward_profiling)\.jsonl|(aggregate|agent|repeat_level)_metrics\.json)"
)
# Flags, and the ending that the first one that is set gives. An agent's timeout also sets `mask_sample`.
_FLAGS: dict[str, Ending] = {
    "eval_timed_out": "error",
    "agent_timed_out": "timeout",
    "mask_sample": "error",
    "instance_config.mask_sample": "error",
    "truncated": "truncation",
}
# Failure classes of rollouts that were never run.
_NOT_RUN = ("cancelled", "skipped")
# A request's `metadata` carries an agent's settings.
_CONFIGURATION = ("instance_config", f"{_REQUEST}.metadata")


class _Task(NamedTuple):
    id: str
    model: str | None


class NemoGym(Importer):
    """Reads collected rollouts. A file is one run, with its `_failures` file."""

    name = "nemo_gym"
    # Some environments have a field of that name.
    writes_termination_reason = True

    def recognises(self, first: Record) -> bool:
        """A rollout with its request and response, or a failed attempt."""
        is_rollout = isinstance(first.get(_REQUEST), dict) and isinstance(first.get("response"), dict)
        return is_rollout or first.keys() >= {_FAILURE_CLASS, _TASK_INDEX}

    def select(self, listing: Listing) -> None:
        """Pass over the prompts and metrics that are written with the rollouts."""
        for file in listing.files:
            if _SIDE_FILE.fullmatch(plain_name(file)):
                listing.pass_over(file, "the prompts or metrics of NeMo Gym rollouts")

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for each rollout, or for each failed attempt that no retry made good."""
        job = _Job(context)
        if plain_name(context.file).endswith(_FAILURES):
            main_name = plain_name(context.file).removesuffix(_FAILURES) + ".jsonl"
            rows = job.remaining_failures(f"{dirname(context.file.path)}/{main_name}")
        else:
            rows = context.rows
        return convert_each(rows, job.convert)


class _Job:
    """What one file's rollouts share."""

    def __init__(self, context: ImportContext) -> None:
        self._context = context
        self._run_id = context.run_id(NemoGym.name)
        self._tasks: dict[str, _Task] = {}

    def remaining_failures(self, main_path: str) -> Iterator[SourceRow]:
        """The rows of a failures file, less the attempts that a later one made good in the main file."""
        finished: set[str | None] = set()
        for line in self._context.companions.read_lines(main_path):
            rollout = read_record(line)
            if not isinstance(rollout, dict):
                continue
            if not finished:
                self._run_id = run_id_from(NemoGym.name, encode(rollout))
            finished.add(_attempt_id(rollout))
            self._task_of(rollout)
        finished.discard(None)
        return (each for each in self._context.rows if _attempt_id(each.value) not in finished)

    def _task_of(self, rollout: Record) -> _Task:
        """The index restarts in each file, so the prompt is needed to tell one dataset's task 3 from another's."""
        index = rollout.get(_TASK_INDEX)
        if str(index) in self._tasks:
            return self._tasks[str(index)]
        prompt = digest(dig(rollout, f"{_REQUEST}.input"))
        if index is None:
            return _Task(prompt, dig(rollout, "response.model"))
        self._tasks[str(index)] = _Task(f"{index}-{prompt[:8]}", dig(rollout, "response.model"))
        return self._tasks[str(index)]

    def convert(self, rollout: Record) -> Iterator[Converted]:
        request = rollout.get(_REQUEST) or {}
        response = rollout.get("response") or {}
        if not response and _FAILURE_CLASS not in rollout:
            raise Unusable("it has no response")
        items = response.get("output") or []
        replies = to_messages(items)
        outcome = _outcome(rollout, response)
        task = self._task_of(rollout)
        attempt = _attempt_id(rollout) or self._context.rollout_id(rollout)
        fields = {
            # A retry that succeeds later is no copy of the failure.
            "trajectory_id": f"{attempt}-failed" if _FAILURE_CLASS in rollout else attempt,
            "termination_reason": outcome.reason,
            "reward": rollout.get("reward"),
            "run_id": self._run_id,
            "environment": dig(rollout, "agent_ref.name"),
            "task_id": task.id,
            "model": task.model or response.get("model"),
            "token_budget": request.get("max_output_tokens"),
            **_counts(response, replies),
            "error": outcome.error,
            "reward_components": rollout.get("reward_components"),
            "messages": _prompt(request) + replies or None,
            "tools": to_tools(request.get("tools")) or None,
            **_tokens(items),
        }
        yield Converted(self._context.record(rollout, fields, left_out=_CONFIGURATION), outcome.ending)


def _attempt_id(rollout: object) -> str | None:
    indexes = [dig(rollout, name) for name in (_TASK_INDEX, "_ng_rollout_index")]
    return None if None in indexes else "-".join(map(str, indexes))


def _prompt(request: Record) -> list[Message]:
    given: Any = request.get("input") or []
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    system = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
    return to_messages([*system, *given])


def _outcome(rollout: Record, response: Record) -> Termination:
    """`failure_reason` is a grader's verdict, and says nothing of the ending."""
    failure = rollout.get(_FAILURE_CLASS)
    if failure:
        said = rollout.get("_ng_failure_message") or rollout.get("error")
        return Termination(failure, "discarded" if failure in _NOT_RUN else "error", str(said) if said else None)
    if response.get("error") or response.get("status") == "failed":
        return Termination("failed", "error", dig(response, "error.message"))
    for flag, ending in _FLAGS.items():
        if dig(rollout, flag) is True:
            return Termination(flag.rpartition(".")[2], ending)
    if dig(response, "incomplete_details.reason") or response.get("status") == "incomplete":
        return Termination(dig(response, "incomplete_details.reason") or "incomplete", "truncation")
    if rollout.get("finished_naturally") is False:
        return Termination("max_turns", "truncation")
    if response.get("status") == "cancelled":
        return Termination("cancelled", "discarded")
    own_reason = str(rollout.get("termination_reason"))
    own_ending = ending_of(own_reason)
    return Termination(own_reason, own_ending) if own_ending else Termination("completed", "done")


def _counts(response: Record, replies: list[Message]) -> TokenCounts:
    calls = [item for item in response.get("output") or () if item.get("prompt_token_ids")]
    if calls:
        return token_counts(
            CallUsage(len(each["prompt_token_ids"]), len(each["generation_token_ids"])) for each in calls
        )
    # Agents that don't count their tokens report 0.
    billed = dig(response, "usage.input_tokens") or None
    written = dig(response, "usage.output_tokens") or None
    return from_sums(billed, written, calls=sum(each["role"] == "assistant" for each in replies))


def _tokens(items: list[Record]) -> TokenFields:
    builder = SequenceBuilder()
    for item in items:
        logprobs = item.get("generation_log_probs")
        builder.add_turn(item.get("prompt_token_ids"), item.get("generation_token_ids"), logprobs)
    return token_fields(builder.sequences())


IMPORTER = NemoGym()
