"""The tools that a model was offered, in the form of OpenAI's chat API, which chat templates take too."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from pipeline.conversations.messages import as_list, as_mapping

# Anthropic's and MCP's names for `parameters`.
_SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema")


class Tool(TypedDict):
    """A tool's definition. `function` has its `name`, `description` and `parameters`, a JSON Schema."""

    type: Literal["function"]
    function: Mapping[str, Any]


def to_tools(definitions: Any) -> list[Tool]:
    """Tool definitions in Admit's form, from a list or JSON text in any client's shape; none for a null.

    A definition in that form already is unchanged, since a template prints every key of it. A tool with no name is one
    that the provider runs, such as its web search, and is left out. Raises `UnknownShape` for anything else.
    """
    tools: list[Tool] = []
    for entry in as_list(definitions, "tools"):
        given = as_mapping(entry, "a tool")
        if isinstance(given.get("function"), Mapping):
            tools.append({"type": "function", "function": given["function"]})
        elif given.get("name"):
            tools.append({"type": "function", "function": _function(given)})
    return tools


def _function(flat: Mapping[str, Any]) -> Mapping[str, Any]:
    schema = next((flat[name] for name in _SCHEMA_FIELDS if flat.get(name)), {"type": "object", "properties": {}})
    return {"name": flat["name"], "description": flat.get("description") or "", "parameters": schema}
