"""What the format knows about messages, without importing any framework."""

from enum import IntEnum
from typing import NamedTuple

from threadkeep._core import fields_of as fields_of
from threadkeep._core import identify as identify
from threadkeep._core import key_of_id as key_of_id

MESSAGES = "messages"
"""The channel that a transcript follows."""

MADE_UP_PREFIX = "tk-"
"""Of the id of a message that came without one. The rest is its key, which `key_of_id` reads back."""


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
