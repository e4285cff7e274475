"""verifiers 0.1: `results.jsonl` beside `metadata.json`, in its three layouts."""

import re
from collections.abc import Iterator
from posixpath import dirname
from typing import Any

from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Message, as_text, message
from pipeline.conversations.sequences import TokenFields, token_fields
from pipeline.conversations.tools import to_tools
from pipeline.conversations.turns import SequenceBuilder
from pipeline.conversations.usage import CallUsage, TokenCounts, from_sums, token_counts
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, Listing, convert_each
from pipeline.sources.importers.context import UNRECORDED
from pipeline.sources.importers.ids import digest, run_id_from, run_ids
from pipeline.sources.importers.listing import by_folder, first_records, lines_of, plain_name
from pipeline.sources.importers.rows import Termination
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record

# Environments invent stop conditions, and any other is `done`. Any other error is `error`.
_ENDINGS: dict[str, Ending] = {
    "has_error": "error",
    "timeout_reached": "timeout",
    "OverlongPromptError": "truncation",
    "prompt_too_long": "truncation",
    "max_total_completion_tokens_reached": "truncation",
    "turn_truncated": "truncation",
}
_METADATA = "metadata.json"
# The fields that say what the job is. The others are scores, which change as it goes on.
_METADATA_FIELDS = ("env", "env_id", "model", "date", "sampling_args", "max_tokens")
_CONFIGURATION = ("sampling_args", "env_args", "client", "client_config")
_NOT_METRICS = {"id", "example_id", "reward", "answer", "advantage", "generation_ms", "scoring_ms", "total_ms"}
_BUDGETS = ("sampling_args.max_tokens", "sampling_args.max_completion_tokens", "max_tokens")
_TOOLS = ("tool_defs", "oai_tools", "info.oai_tools")


class VerifiersResults(Importer):
    """Reads the results of `vf-eval`. A folder of them is one run."""

    name = "verifiers"

    def recognises(self, first: Record) -> bool:
        """A row with a prompt, a completion, a reward and an example's id."""
        has_id = "example_id" in first or first.keys() >= {"id", "task"}
        return has_id and first.keys() >= {"prompt", "completion", "reward"}

    def select(self, listing: Listing) -> None:
        """Give the results in each folder one `run_id`, and pass over their metadata."""
        jobs = []
        for files in by_folder(listing.files).values():
            metadata = [file for file in files if plain_name(file) == _METADATA]
            results = [file for file in files if plain_name(file).endswith(".jsonl")]
            if not metadata:
                results = [file for file in results if plain_name(file).startswith("results")]
            if any(map(self.recognises, first_records(results))):
                jobs.append(results)
                for file in metadata:
                    listing.pass_over(file, "the metadata of verifiers results")
        for files, run_id in zip(jobs, run_ids(self.name, jobs, lines_of), strict=True):
            for file in files:
                listing.set_run_id(file, run_id)

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for each row."""
        metadata = context.companion_object(f"{dirname(context.file.path)}/{_METADATA}", _METADATA_FIELDS)
        environment = metadata.get("env_id") or metadata.get("env")
        settings = [metadata.get(name) for name in _METADATA_FIELDS]
        run_id = run_id_from(str(environment or self.name), context.run_id(self.name), settings)
        budget = _first_of(metadata, _BUDGETS)

        def convert(output: Record) -> Iterator[Converted]:
            completion = _messages(output["completion"], "assistant")
            turns = sum(each["role"] == "assistant" for each in completion)
            counts = _counts(output, turns)
            outcome = _failure(output, counts["output_tokens"], budget) or _outcome(output, turns)
            if outcome.reason == UNRECORDED:
                context.note_no_endings("early verifiers")
            task = output.get("example_id")
            if task is None:  # The oldest layout's `id` is a position, which different problems share.
                task = digest(output["prompt"], output.get("answer"), output.get("info"))
            fields = {
                "trajectory_id": context.rollout_id(output),
                "termination_reason": outcome.reason,
                "reward": output.get("reward"),
                "run_id": run_id,
                "environment": output.get("env_name") or environment,
                "task_id": str(task),
                "model": metadata.get("model"),
                "token_budget": budget,
                **counts,
                "error": _error_text(output.get("error")),
                "reward_components": _metrics(output),
                "messages": _messages(output["prompt"], "user") + completion,
                "tools": to_tools(_first_of(output, _TOOLS)) or None,
                **_tokens(output),
            }
            yield Converted(context.record(output, fields, left_out=_CONFIGURATION, header=metadata), outcome.ending)

        return convert_each(context.rows, convert)


def _first_of(value: Record, paths: tuple[str, ...]) -> Any:
    return next(filter(None, (dig(value, path) for path in paths)), None)


def _messages(value: Any, role: str) -> list[Message]:
    return [message(role, value)] if isinstance(value, str) else to_messages(value)


def _error_text(error: Any) -> str | None:
    if isinstance(error, dict):
        error = error.get("error_chain_repr") or error.get("error") or error
    return None if error is None else as_text(error)


def _failure(output: Record, written: int | None, budget: int | None) -> Termination | None:
    """How a rollout that has an error ended; None if it has none."""
    error = output.get("error")
    if error is None:
        return None
    leading_name = re.match(r"\w+Error\b", str(error))
    reason = dig(error, "error") or (leading_name[0] if leading_name else "has_error")
    # A model that thinks until its budget ends gives an empty reply.
    if reason == "EmptyModelResponseError" and budget and (written or 0) >= budget:
        return Termination(reason, "truncation")
    return Termination(reason, _ENDINGS.get(reason, "error"))


def _outcome(output: Record, turns: int) -> Termination:
    stop = output.get("stop_condition")
    if stop in _ENDINGS:
        return Termination(stop, _ENDINGS[stop])
    # A single-turn environment is one with a limit of one turn.
    if stop == "max_turns_reached" and turns > 1:
        return Termination(stop, "truncation")
    if output.get("is_truncated"):
        return Termination("turn_truncated", "truncation")
    if stop is None and output.get("is_completed") is False:
        return Termination(None, None)
    return Termination(stop or UNRECORDED, "done")


def _metrics(output: Record) -> Any:
    if "metrics" in output:
        return output["metrics"] or None
    return {name: value for name, value in output.items() if type(value) is float and name not in _NOT_METRICS} or None


def _counts(output: Record, turns: int) -> TokenCounts:
    usage = output.get("token_usage") or {}
    counts = from_sums(usage.get("input_tokens"), usage.get("output_tokens"), turns)
    by_call = token_counts(map(_call_usage, output.get("trajectory") or ()))
    counts["input_tokens"] = usage.get("final_input_tokens") or by_call["input_tokens"] or counts["input_tokens"]
    return counts


def _call_usage(step: Record) -> CallUsage:
    if dig(step, "tokens.prompt_ids"):
        return CallUsage(len(step["tokens"]["prompt_ids"]), len(step["tokens"]["completion_ids"]))
    return CallUsage(dig(step, "response.usage.prompt_tokens"), dig(step, "response.usage.completion_tokens"))


def _tokens(output: Record) -> TokenFields:
    builder = SequenceBuilder()
    for step in output.get("trajectory") or ():
        tokens = step.get("tokens") or {}
        builder.add_turn(tokens.get("prompt_ids"), tokens.get("completion_ids"), tokens.get("completion_logprobs"))
    return token_fields(builder.sequences())


IMPORTER = VerifiersResults()
