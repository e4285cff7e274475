"""The Trajectory platform's objects, and pages of them. Their fields are Admit's own, so a few are only added."""

from collections.abc import Iterator

from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import as_text, from_json_text
from pipeline.conversations.usage import CallUsage, token_counts
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, convert_each
from pipeline.sources.importers.rows import items_of
from pipeline.sources.request import dig
from pipeline.vocabulary import Record


class Trajectory(Importer):
    """Reads `Trajectory` and `TrajectoryMetadata` objects."""

    name = "trajectory"
    writes_termination_reason = True

    def recognises(self, first: Record) -> bool:
        """A trajectory, or a page of them, to which no `messages` have been added yet."""
        found = dig(first, "items.0") if "has_more" in first else first
        if not isinstance(found, dict) or "messages" in found:
            return False
        return found.keys() >= {"trajectory_id", "organization_id", "source", "created_at"}

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for each trajectory."""
        for each in context.rows:
            if isinstance(each.value, dict) and "items" in each.value:
                yield from convert_each(items_of(each.value, "items"), _convert)
            else:
                yield from convert_each([each], _convert)


def _convert(trajectory: Record) -> Iterator[Converted]:
    given = _distinct_messages(trajectory.get("steps") or [])
    added = {
        "model": trajectory.get("model_id"),
        "messages": to_messages([_as_chat(each) for each in given]) or None,
        **token_counts(CallUsage(each.get("prompt_tokens"), each.get("completion_tokens")) for each in given),
    }
    known = {name: value for name, value in added.items() if value is not None and trajectory.get(name) is None}
    # The client leaves unset fields out. `rollout.termination_reason` is about the harness, and is never used.
    outcome = {name: trajectory.get(name) for name in ("termination_reason", "reward")}
    yield Converted(trajectory | outcome | known, None)


def _distinct_messages(steps: list[Record]) -> list[Record]:
    """A step holds either its own messages or the whole conversation so far; each message counts once."""
    messages: list[Record] = []
    said_so_far: list[Record] = []
    for step in steps:
        own = step.get("messages") or []
        said = [_as_chat(each) for each in own]
        is_cumulative = len(said) > len(said_so_far) and said[: len(said_so_far)] == said_so_far
        repeated = len(said_so_far) if is_cumulative else 0
        messages += own[repeated:]
        said_so_far += said[repeated:]
    return messages


def _as_chat(given: Record) -> Record:
    content = given.get("content")
    result = from_json_text(given.get("tool_response"))
    if result is not None and not content:
        content = as_text(dig(result, "error") or dig(result, "response", result))
    return {
        "role": given.get("role") or ("user" if result is None else "tool"),
        "content": content,
        "reasoning": given.get("reasoning"),
        "tool_calls": given.get("tool_calls"),
        "tool_call_id": dig(result, "id"),
    }


IMPORTER = Trajectory()
