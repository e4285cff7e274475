"""Recording how a rollout ended. verl's own loops can't say: its vLLM server calls a cut-off reply completed."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase
from verl.utils.model import get_generation_config

from pipeline.integrations.dataset_fields import describe_error
from pipeline.integrations.verl.notes import Note, leave_note
from pipeline.integrations.verl.records import task_of
from pipeline.integrations.verl.settings import PluginSettings


@dataclass(frozen=True)
class ServerReply:
    """The result of one request to the model."""

    prompt_length: int
    token_ids: list[int]
    stop_reason: str | None
    max_tokens: int | None
    stop_token_ids: list[int]


class _RecordingClient:
    """verl's client for the model's server, remembering the last reply."""

    def __init__(self, client: Any) -> None:
        self.last_reply: ServerReply | None = None
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def generate(self, *arguments: Any, prompt_ids: list[int], sampling_params: Any, **options: Any) -> Any:
        # Read first, since the server takes the limit out of the parameters.
        max_tokens = sampling_params.get("max_tokens") or sampling_params.get("max_new_tokens")
        output = await self._client.generate(
            *arguments, prompt_ids=prompt_ids, sampling_params=sampling_params, **options
        )
        stop_tokens = sampling_params.get("stop_token_ids") or []
        self.last_reply = ServerReply(len(prompt_ids), output.token_ids, output.stop_reason, max_tokens, stop_tokens)
        return output


@cache
def _declared_end_tokens(model_path: str) -> tuple[int, ...]:
    """The end tokens in the model's generation config, which may be more than the tokenizer's one."""
    declared = getattr(get_generation_config(model_path), "eos_token_id", None) or []
    return (declared,) if isinstance(declared, int) else tuple(declared)


class RecordsEnding(AgentLoopBase):  # type: ignore[misc]
    """Put this before any agent loop among a class's bases, and it records each rollout's ending for the sampler.

    A `termination_reason` or `error` that the loop itself puts into its output's `extra_fields` stands.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.server_manager: _RecordingClient = _RecordingClient(self.server_manager)
        self._settings = PluginSettings.from_config(self.config)
        self._outage: str | None = None

    async def run(self, sampling_params: Any, **row: Any) -> Any:
        """Run the loop, and leave a note of its ending even if it raises."""
        try:
            result = await super().run(sampling_params, **row)
        except Exception as error:
            await self._leave_note(row, "ERROR", describe_error("the agent loop", error))
            raise
        outputs = result if isinstance(result, list) else [result]
        if not outputs:
            await self._leave_note(row, "CANCELLED", None)
            return result
        fields = outputs[-1].extra_fields
        if self._outage:
            fields.update(termination_reason="ERROR", error=self._outage)
        elif not fields.get("termination_reason"):
            fields["termination_reason"] = await self._reason(outputs[-1])
        if self._settings.policy.measures:
            fields.setdefault("messages", await self._messages(row))
        await self._leave_note(row, fields["termination_reason"], fields.get("error"))
        return result

    async def _leave_note(self, row: Any, reason: str, error: str | None) -> None:
        task = task_of(row)
        await leave_note(f"{row['uid']}_{row['session_id']}", Note(reason, error, task.task_id, task.environment))

    async def _reason(self, output: Any) -> str:
        reply = self.server_manager.last_reply
        # The gate doesn't train on a reason that it doesn't know, and says how to give it an ending.
        if reply is None:
            return "NO_REPLY"
        if reply.stop_reason in ("abort", "aborted"):
            return "CANCELLED"
        if reply.stop_reason and reply.stop_reason not in ("completed", "stop", "length"):
            return reply.stop_reason
        return "TRUNCATION" if self._is_cut_off(reply, len(output.prompt_ids)) else "ENV_DONE"

    def _is_cut_off(self, reply: ServerReply, first_prompt_length: int) -> bool:
        longest = first_prompt_length + self.rollout_config.response_length
        longest = min(longest, self.rollout_config.max_model_len or longest)
        room = min(longest - reply.prompt_length, reply.max_tokens or longest)
        # In a later turn the server may write more than there is room for, and verl then drops the rest.
        if reply.stop_reason == "length" or len(reply.token_ids) > room:
            return True
        if reply.stop_reason == "stop" or len(reply.token_ids) < room:
            return False
        declared = _declared_end_tokens(self.config.actor_rollout_ref.model.path)
        return reply.token_ids[-1] not in {self.tokenizer.eos_token_id, *declared, *reply.stop_token_ids}

    async def _messages(self, row: Any) -> list[Any]:
        """The conversation, for the policy's measures: here the prompt and the last reply."""
        reply = self.server_manager.last_reply
        text = self.tokenizer.decode(reply.token_ids if reply else [], skip_special_tokens=True)
        return [*row["raw_prompt"], {"role": "assistant", "content": text}]
