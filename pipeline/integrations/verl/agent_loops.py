"""verl's two agent loops, recording how each rollout ended."""

import copy
from collections.abc import Awaitable, Callable
from typing import Any

from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.experimental.agent_loop.tool_agent_loop import ToolAgentLoop

from pipeline.integrations.dataset_fields import describe_error
from pipeline.integrations.verl.endings import RecordsEnding

# What a tool has of these is called by verl: `call` for a function, and the others for a class.
_TOOL_METHODS = ("call", "create", "execute", "release")


class AdmitSingleTurnAgentLoop(RecordsEnding, SingleTurnAgentLoop):  # type: ignore[misc]
    """verl's `single_turn_agent`, recording endings."""


class AdmitToolAgentLoop(RecordsEnding, ToolAgentLoop):  # type: ignore[misc]
    """verl's `tool_agent`, recording endings. These include the turn limits and the outages in `tool_outages`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if self._settings.tool_outages:
            self.tools: dict[str, Any] = {name: self._noting_outages(tool) for name, tool in self.tools.items()}

    def _noting_outages(self, tool: Any) -> Any:
        """A copy of a shared tool that notes its outages, which verl would only turn into messages for the model."""

        def wrapped(method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
            async def call(*arguments: Any, **options: Any) -> Any:
                try:
                    return await method(*arguments, **options)
                except self._settings.tool_outages as error:
                    self._outage = self._outage or describe_error(tool.name, error)
                    raise

            return call

        stand_in = copy.copy(tool)
        for name in _TOOL_METHODS:
            if hasattr(tool, name):
                setattr(stand_in, name, wrapped(getattr(tool, name)))
        return stand_in

    async def _handle_pending_state(self, agent_data: Any, sampling_params: Any) -> Any:
        self._agent_data = agent_data
        return await super()._handle_pending_state(agent_data, sampling_params)

    async def _parse_last_reply(self) -> str:
        """Put the last reply's tool calls into the loop's state, and return its text. At a limit verl skips this."""
        schemas = [tool.tool_schema for tool in self.tools.values()]
        state = self._agent_data
        text, state.tool_calls = await self.tool_parser.extract_tool_calls(state.response_ids, schemas)
        return str(text or "")

    async def _reason(self, output: Any) -> str:
        reason: str = await super()._reason(output)
        await self._parse_last_reply()
        state = self._agent_data
        if reason != "ENV_DONE" or not state.tool_calls:
            return reason
        # The model still waits for a tool's answer, so a limit ended the rollout.
        out_of_replies = self.max_assistant_turns and state.assistant_turns >= self.max_assistant_turns
        out_of_tool_rounds = self.max_user_turns and state.user_turns >= self.max_user_turns
        return "MAX_STEPS" if out_of_replies or out_of_tool_rounds else "LIMIT_REACHED"

    async def _messages(self, row: Any) -> list[Any]:
        state = self._agent_data
        messages = list(state.messages)
        replies = sum(message["role"] == "assistant" for message in messages[len(row["raw_prompt"]) :])
        if replies < state.assistant_turns:
            messages.append(self._build_assistant_message(await self._parse_last_reply(), state))
        return messages
