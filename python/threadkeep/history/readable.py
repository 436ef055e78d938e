"""A stored message, whatever wrote it, as people read it. Nothing is imported, and no stored code runs."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import ormsgpack

from threadkeep._core import Opaque
from threadkeep.errors import Sealed
from threadkeep.history.messages import Kind, fields_of, identify
from threadkeep.history.packed import MALFORMED

UNREADABLE = "[unreadable]"
NOTE_SEPARATOR = "\n\n"

TEXT_BLOCKS = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
THINKING_BLOCKS = ("thinking", "reasoning", "redacted_thinking", "reasoning_content")
THINKING_FIELDS = ("thinking", "reasoning_content", "reasoning")

_ROLES: dict[int, str] = {Kind.SYSTEM: "system", Kind.USER: "user", Kind.ASSISTANT: "assistant", Kind.TOOL: "tool"}

Load = Callable[[Opaque], Any]


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str  # JSON, as the model wrote it


class Readable(NamedTuple):
    id: str | None
    role: str  # system, user, assistant, tool, or whatever else the message calls itself
    text: str  # without its note and its thinking
    thinking: str
    note: str
    calls: list[ToolCall]
    answers: list[str]  # the ids of the calls whose results it holds
    fields: dict[str, Any]  # all that was stored


def read_message(stored: Any, load: Load | None = None) -> Readable:
    """Reads a value rebuilt with `INERT`. `load` is the user's own serializer, for a sealed thread."""
    if fields := opened(stored, load):
        try:
            return _read(fields)
        except RecursionError:  # a serializer's bytes may nest deeper than Python does
            pass
    kind = identify(stored)[1]
    return _read({"role": _ROLES.get(kind, "user" if kind == Kind.SUMMARY else "unknown"), "content": UNREADABLE})


def _read(fields: dict[str, Any]) -> Readable:
    blocks = blocks_of(fields.get("content"))
    id, note = fields.get("id"), _string(extra(fields, "note"))
    text = text_of(fields.get("output") if "content" not in fields else fields["content"])
    thinking = _thinking(fields, blocks)
    if fields.get("type") == "reasoning":
        text, thinking = "", text_of(fields.get("summary")) or text
    if note and text.startswith(note):
        text = text[len(note) :].lstrip("\n")
    return Readable(
        str(id) if isinstance(id, str | int) and id != "" else None,
        _role(fields),
        text or _string(fields.get("refusal")),
        thinking,
        note,
        _calls(fields, blocks),
        _answers(fields, blocks),
        fields,
    )


def extra(fields: dict[str, Any], name: str) -> Any:
    """A field that a dict has at the top, and a LangChain message among its `additional_kwargs`."""
    if name in fields:
        return fields[name]
    more = fields.get("additional_kwargs")
    return more.get(name) if isinstance(more, dict) else None


def blocks_of(value: Any) -> list[dict[str, Any]]:
    return [block for block in value if isinstance(block, dict)] if isinstance(value, list) else []


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(_block_text, content)))
    return "" if content is None else _block_text(content) or as_json(content)


def as_json(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except TypeError:  # a key that JSON cannot have
        return str(value)


def _block_text(block: Any) -> str:
    if not isinstance(block, dict):
        return _string(block)
    kind = block.get("type", "text")
    if kind == "tool_result":
        return text_of(block.get("content"))
    return _string(block.get("text") if kind in TEXT_BLOCKS else block.get("refusal"))


def _string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _role(fields: dict[str, Any]) -> str:
    named = {name: fields[name] for name in ("role", "type", "content") if name in fields}
    return _ROLES.get(identify(named)[1]) or _string(fields.get("role")) or "unknown"


def _thinking(fields: dict[str, Any], blocks: list[dict[str, Any]]) -> str:
    parts = [
        _string(block.get("thinking") or block.get("reasoning") or block.get("text")) or text_of(block.get("summary"))
        for block in blocks
        if block.get("type") in THINKING_BLOCKS
    ]
    parts += [_string(extra(fields, name)) for name in THINKING_FIELDS]
    return "\n".join(dict.fromkeys(filter(None, parts)))


def _calls(fields: dict[str, Any], blocks: list[dict[str, Any]]) -> list[ToolCall]:
    if fields.get("type") in ("function_call", "custom_tool_call"):
        return [_call(fields)]
    listed = blocks_of(fields.get("tool_calls")) + blocks_of(fields.get("invalid_tool_calls"))
    return [*map(_call, listed or [block for block in blocks if block.get("type") == "tool_use"])]


def _call(call: dict[str, Any]) -> ToolCall:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    given = [function[name] for name in ("arguments", "args", "input") if function.get(name) is not None]
    arguments = given[0] if given else {}
    return ToolCall(str(call.get("call_id") or call.get("id") or ""), _string(function.get("name")), as_json(arguments))


def _answers(fields: dict[str, Any], blocks: list[dict[str, Any]]) -> list[str]:
    if id := fields.get("tool_call_id") or ("output" in fields and fields.get("call_id")):
        return [str(id)]
    return [str(block.get("tool_use_id")) for block in blocks if block.get("type") == "tool_result"]


def opened(stored: Any, load: Load | None) -> dict[str, Any]:
    if type(stored) is not Opaque:
        return fields_of(stored)
    try:
        if load is not None:
            return dict(fields_of(load(stored)))
        return fields_of(_unpack(stored.data)) if stored.tag == "msgpack" else {}
    except (Sealed, *MALFORMED):
        return {}


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_arguments_of, option=ormsgpack.OPT_NON_STR_KEYS)


def _arguments_of(code: int, data: bytes) -> Any:
    """LangGraph writes an object as its module, its class, and what to make it from. Only the last is kept."""
    parts = _unpack(data)
    return parts[2] if isinstance(parts, list) and len(parts) > 2 else parts
