"""Steps in the Agent Trajectory Interchange Format (ATIF), which Harbor's agents log their work in."""

from collections.abc import Iterable, Sequence

from pipeline.conversations.chat import to_tool_calls
from pipeline.conversations.content import split_content
from pipeline.conversations.messages import Content, Message, ToolCall, merged, message
from pipeline.conversations.usage import CallUsage
from pipeline.vocabulary import Record

# terminus-2 logs the model's claim to have finished as a call of this name, which has no result of its own.
COMPLETION_CALL = "mark_task_complete"


def is_sidechain(step: Record) -> bool:
    """Whether a step is a sub-agent's."""
    return bool((step.get("extra") or {}).get("is_sidechain"))


def is_model_turn(step: Record) -> bool:
    """Whether a step is a reply of the model, as opposed to the user's turn or a logged tool result."""
    return step["source"] == "agent" and not _is_logged_result(step)


def usage_of(steps: Iterable[Record]) -> list[CallUsage]:
    """The usage of each call. Some loggers repeat a call's usage on every step that came of it."""
    calls: list[CallUsage] = []
    for step in steps:
        metrics = step.get("metrics") or {}
        call = CallUsage(metrics.get("prompt_tokens"), metrics.get("completion_tokens"))
        if any(call) and call not in calls[-1:]:
            calls.append(call)
    return calls


def to_messages(steps: Sequence[Record]) -> list[Message]:
    """The main agent's conversation: without sub-agents' steps, and with nothing as the model's but what it wrote."""
    conversation = _Conversation(results_are_steps=any(map(_is_logged_result, steps)))
    for step in steps:
        if not is_sidechain(step) and not _is_log_line(step):
            conversation.add(step)
    return conversation.messages


def _results(step: Record) -> list[Record]:
    results: list[Record] = (step.get("observation") or {}).get("results") or []
    return results


def _is_logged_result(step: Record) -> bool:
    """One logger writes each tool result as an agent's step, whose message is its own observation."""
    results = _results(step)
    if step["source"] != "agent" or step.get("tool_calls"):
        return False
    said = step.get("message") or ""
    return any(said == (result.get("content") or "") for result in results)


def _is_log_line(step: Record) -> bool:
    """A harness notes as a system step that it summarised the context. The model never read that note."""
    if step["source"] != "system":
        return False
    refers_to_sub_agent = any(result.get("subagent_trajectory_ref") for result in _results(step))
    return refers_to_sub_agent or "context_management" in (step.get("extra") or {})


def _written_content(step: Record, calls: list[ToolCall]) -> Content:
    """A step must have a message, so for a bare call some loggers write a placeholder or the call's result."""
    said = step["message"]
    if calls and isinstance(said, str):
        executed = f"Executed {calls[0]['function']['name']}"
        placeholders = ("(tool use)", executed, f"{executed} {calls[0]['id']}", f"{executed} (no result)")
        if said in placeholders or any(said == result.get("content") for result in _results(step)):
            return ""
    return split_content(said).content


class _Conversation:
    """Messages so far, and the calls of the model's last turn that have no result yet."""

    def __init__(self, *, results_are_steps: bool) -> None:
        self.messages: list[Message] = []
        self._unanswered: list[ToolCall] = []
        self._results_are_steps = results_are_steps

    def add(self, step: Record) -> None:
        if not _is_logged_result(step):
            self._add_turn(step)
        results = _results(step)
        # terminus-2 runs all of a turn's commands, and then reads the terminal once.
        if len(results) == 1 and not results[0].get("source_call_id") and step.get("tool_calls"):
            for call in self._unanswered[:-1]:
                self._answer(call["id"], "")
        for result in results:
            self._add_result(result)
        if results:
            for call in [each for each in self._unanswered if each["function"]["name"] == COMPLETION_CALL]:
                self._answer(call["id"], "")

    def _add_turn(self, step: Record) -> None:
        calls = to_tool_calls(step.get("tool_calls"))
        role = "assistant" if step["source"] == "agent" else step["source"]
        turn = message(role, _written_content(step, calls), reasoning=step.get("reasoning_content"), tool_calls=calls)
        # Such a logger also gives each of a turn's parallel calls a step of its own.
        follows_call = bool(self._unanswered) and self.messages[-1]["role"] == "assistant"
        if self._results_are_steps and follows_call and calls:
            self.messages.append(merged(self.messages.pop(), turn))
            self._unanswered += calls
        else:
            self.messages.append(turn)
            self._unanswered = list(calls)

    def _add_result(self, result: Record) -> None:
        content = split_content(result.get("content")).content or ""
        if result.get("source_call_id"):
            self._answer(result["source_call_id"], content)
        elif self._unanswered:
            self._answer(self._unanswered[0]["id"], content)
        elif content:
            self.messages.append(message("user", content))

    def _answer(self, call_id: str | None, content: Content) -> None:
        self.messages.append(message("tool", content, tool_call_id=call_id))
        answered = next((call for call in self._unanswered if call["id"] == call_id), None)
        if answered is not None:
            self._unanswered.remove(answered)
