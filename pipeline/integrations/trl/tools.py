"""Noticing tool outages. TRL turns every exception of a tool into a message for the model, and carries on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pipeline.integrations.dataset_fields import describe_error

Tools = dict[str, Callable[..., Any]]


class ToolOutages:
    """Notes the rollouts in which a tool raised one of the given exceptions. `errors` has the first, by row."""

    def __init__(self, outages: tuple[type[BaseException], ...]) -> None:
        self.errors: dict[int, str] = {}
        self._outages = outages

    def wrap(self, row: int, sync_tools: Tools, async_tools: Tools) -> None:
        """Replace one rollout's tools by ones that behave the same, and note their outages here."""
        for name, tool in sync_tools.items():
            sync_tools[name] = self._noting_outages(row, name)(tool)
        for name, tool in async_tools.items():
            async_tools[name] = self._wrapped_async(row, name, tool)

    def _wrapped_async(self, row: int, name: str, tool: Callable[..., Any]) -> Callable[..., Any]:
        async def wrapped(**arguments: Any) -> Any:
            with self._noting_outages(row, name):
                return await tool(**arguments)

        return wrapped

    @contextmanager
    def _noting_outages(self, row: int, name: str) -> Iterator[None]:
        try:
            yield
        except self._outages as error:
            self.errors.setdefault(row, describe_error(name, error))
            raise
