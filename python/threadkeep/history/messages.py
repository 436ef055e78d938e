"""What the format knows about messages, without importing any framework."""

import re
from enum import IntEnum
from typing import Any, NamedTuple

from threadkeep import _core
from threadkeep.history.entries import key_of

MESSAGES = "messages"
"""The channel that a transcript follows."""

MADE_UP_PREFIX = "tk-"
_MADE_UP = re.compile(MADE_UP_PREFIX + "([0-9a-f]{16})")


class Shape(NamedTuple):
    """A class that is stored field by field. Its position in its table is part of the format."""

    module: str
    name: str
    fields: tuple[str, ...]


_COMMON = ("content", "additional_kwargs", "response_metadata", "type", "name", "id")

MESSAGE_SHAPES = (
    Shape("langchain_core.messages.human", "HumanMessage", _COMMON),
    Shape("langchain_core.messages.ai", "AIMessage", (*_COMMON, "tool_calls", "invalid_tool_calls", "usage_metadata")),
    Shape("langchain_core.messages.tool", "ToolMessage", (*_COMMON, "tool_call_id", "artifact", "status")),
    Shape("langchain_core.messages.system", "SystemMessage", _COMMON),
    Shape("langchain_core.messages.chat", "ChatMessage", (*_COMMON, "role")),
    Shape("langchain_core.messages.function", "FunctionMessage", _COMMON),
    Shape("langchain_core.messages.modifier", "RemoveMessage", _COMMON),
)
WRAPPER_SHAPES = (
    Shape("langgraph.checkpoint.serde.types", "_DeltaSnapshot", ("value",)),
    Shape("langgraph.types", "Overwrite", ("value",)),
    Shape("langgraph.types", "Send", ("arg", "node", "timeout")),
)
"""The first field of each is the state that it holds."""


class Kind(IntEnum):
    OTHER = 0
    SYSTEM = 1
    USER = 2
    ASSISTANT = 3
    TOOL = 4
    SUMMARY = 5
    REMOVAL = 6


_KINDS = {
    **dict.fromkeys(["system", "developer", "SystemMessageChunk"], Kind.SYSTEM),
    **dict.fromkeys(["user", "human", "HumanMessageChunk"], Kind.USER),
    **dict.fromkeys(["assistant", "ai", "AIMessageChunk"], Kind.ASSISTANT),
    **dict.fromkeys(["function_call", "custom_tool_call", "reasoning"], Kind.ASSISTANT),
    **dict.fromkeys(["function_call_output", "custom_tool_call_output"], Kind.TOOL),
    **dict.fromkeys(["tool", "function", "ToolMessageChunk"], Kind.TOOL),
    "remove": Kind.REMOVAL,
}
REMOVE_ALL = key_of("__remove_all__")


def fields_of(message: Any) -> dict[str, Any]:
    """A message in any of the forms that LangGraph accepts, as a dict."""
    if isinstance(message, dict):
        return message
    if isinstance(message, str):
        return {"role": "user", "content": message}
    if isinstance(message, list | tuple):
        return {"role": message[0], "content": message[1]} if len(message) == 2 else {}
    fields = getattr(message, "__dict__", {})
    return fields if "content" in fields else {}


def key_of_id(id: object) -> int:
    """The key in a message's card. An id that was made up for a message without one stands for the key that it had."""
    made_up = type(id) is str and id.startswith(MADE_UP_PREFIX) and _MADE_UP.fullmatch(id)
    return int.from_bytes(bytes.fromhex(made_up[1]), signed=True) if made_up else key_of(id)


def identify(message: Any) -> tuple[int, int]:
    """The key of a message's id, or 0 if it has none, and its `Kind`."""
    if type(message) is _core.Opaque:
        return message.key, message.kind
    fields = fields_of(message)
    role, extra, id = fields.get("role") or fields.get("type"), fields.get("additional_kwargs"), fields.get("id")
    kind = _KINDS.get(role, Kind.OTHER) if isinstance(role, str) else Kind.OTHER
    if isinstance(extra, dict) and extra.get("lc_source") == "summarization":
        kind = Kind.SUMMARY
    elif kind == Kind.USER and type(content := fields.get("content")) is list and content:
        is_result = isinstance(content[0], dict) and content[0].get("type") == "tool_result"
        kind = Kind.TOOL if is_result else kind  # Anthropic's results come as the user's message
    return key_of_id(id) if isinstance(id, str | int) and id != "" else 0, kind
