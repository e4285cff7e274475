"""The Trajectory platform's objects, and pages of them. Their fields are Admit's own, so a few are only added."""

from collections.abc import Iterator

from pipeline.sources.importers import chat
from pipeline.sources.importers.common import Context, Imported, Object, Rollout, converted, total, unpacked
from pipeline.sources.request import dig

NAME = "trajectory"


def recognises(first: Object) -> bool:
    found = dig(first, "items.0") if "has_more" in first else first
    if not isinstance(found, dict) or "messages" in found:
        return False
    return found.keys() >= {"trajectory_id", "organization_id", "source", "created_at"}


def _message(given: Object) -> Object:
    content, result = given.get("content"), chat.from_text(given.get("tool_response"))
    if result is not None and not content:
        content = chat.as_text(dig(result, "error") or dig(result, "response", result))
    return chat.message(
        given.get("role") or ("user" if result is None else "tool"),
        content,
        given.get("tool_calls"),
        tool_call_id=dig(result, "id"),
        reasoning_content=given.get("reasoning"),
    )


def _conversation(steps: list[Object]) -> Object:
    """A step holds either its own messages or the whole conversation so far; each message counts once."""
    given: list[Object] = []
    messages: list[Object] = []
    for step in steps:
        own = step.get("messages") or []
        tidy = [_message(each) for each in own]
        repeated = len(messages) if len(tidy) > len(messages) and tidy[: len(messages)] == messages else 0
        given += own[repeated:]
        messages += tidy[repeated:]
    return {
        "messages": messages or None,
        "output_tokens": total(each.get("completion_tokens") for each in given),
        "input_tokens": total(each.get("prompt_tokens") for each in given),
    }


def _convert(trajectory: Object) -> Iterator[Imported]:
    added = {"model": trajectory.get("model_id"), **_conversation(trajectory.get("steps") or [])}
    known = {name: value for name, value in added.items() if value is not None and trajectory.get(name) is None}
    # The client leaves unset fields out. `rollout.termination_reason` is about the harness, and is never used.
    yield trajectory | {name: trajectory.get(name) for name in ("termination_reason", "reward")} | known, None


def read(context: Context) -> Iterator[Rollout]:
    return converted(unpacked(context.values, "items"), _convert)
