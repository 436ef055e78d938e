"""A stored message as a model is sent it: a dict in the style of OpenAI's Chat Completions."""

from typing import Any

from threadkeep.history.readable import (
    NOTE_SEPARATOR,
    THINKING_BLOCKS,
    THINKING_FIELDS,
    Readable,
    as_json,
    extra,
    text_of,
)

CARRY = "turn_carry"
CARRY_HEADING = "Tool calls already made in this turn, which need not be repeated:"

_SIGNATURES = ("signature", "encrypted_content", "data")
_SIGNED_FIELDS = ("thinking_blocks", "reasoning_details")
TIME_FIELDS = ("created_at", "timestamp")
_RECORDS = ("id", "usage", "model", "annotations", "parsed", "meta", "metadata", *TIME_FIELDS)
_NOT_SENT = {"note", "additional_kwargs", CARRY, *_RECORDS, *THINKING_FIELDS}
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")


def for_model(message: Readable, *, signed: bool = True) -> dict[str, Any] | None:
    """`None` if it holds nothing for a model. Signed reasoning is kept untouched, unless `signed` is false.

    The result shares its parts with `message.fields`.
    """
    fields = message.fields
    if fields.get("type") == "reasoning":
        return {"role": "assistant", "content": [fields]} if signed and _is_signed(fields) else None
    if message.role == "unknown" and not message.text:  # such as the record of a provider's own tool
        return None
    if "role" in fields and "type" not in fields:
        sent = {name: value for name, value in fields.items() if name not in _NOT_SENT}
        sent.setdefault("content", None)
        if sent["role"] in ("human", "ai"):
            sent["role"] = message.role
        if fields.get("tool_calls") and not _has_functions(fields["tool_calls"]):
            sent["tool_calls"] = _tool_calls(message)
        elif not fields.get("tool_calls"):
            sent.pop("tool_calls", None)
    else:
        sent = _converted(message)
    if isinstance(content := sent.get("content"), list) and content:
        sent["content"] = [block for block in content if _is_sent(block, signed)] or ""
    for name in _SIGNED_FIELDS:
        sent.pop(name, None)
        if signed and (reasoning := extra(fields, name)):
            sent[name] = reasoning
    if message.note and not text_of(sent.get("content")).startswith(message.note):
        sent["content"] = with_note(sent.get("content"), message.note)
    if (carry := extra(fields, CARRY)) and isinstance(sent.get("content"), str):
        sent["content"] += f"\n\n{CARRY_HEADING}\n{as_json(carry)}"
    return None if message.thinking and not (sent.get("content") or message.calls) else sent


def with_note(content: Any, note: str) -> Any:
    if isinstance(content, list):
        return [{"type": "text", "text": note}, *content]
    return note + NOTE_SEPARATOR + text_of(content)


def _converted(message: Readable) -> dict[str, Any]:
    """From a LangChain message, or an item of OpenAI's Responses API."""
    fields = message.fields
    content = fields.get("content", fields.get("output"))
    if isinstance(content, list):
        content = [_block(block) for block in content if not (message.calls and _type_of(block) in _CALL_BLOCKS)] or ""
    elif content is not None:
        content = text_of(content)
    sent = {"role": message.role, "content": content}
    if message.calls:
        sent["tool_calls"] = _tool_calls(message)
    if "tool_call_id" in fields or ("output" in fields and message.answers):
        sent["tool_call_id"] = message.answers[0] if message.answers else ""
    elif fields.get("name") and "call_id" not in fields:
        sent["name"] = fields["name"]
    return sent


def _block(block: Any) -> Any:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    kind = _type_of(block)
    if kind in ("input_text", "output_text"):
        return {"type": "text", "text": block.get("text", "")}
    if kind in ("input_image", "image") and (url := _image_url(block)):
        return {"type": "image_url", "image_url": {"url": url}}
    return block


def _image_url(block: dict[str, Any]) -> Any:
    if "base64" in block:
        return f"data:{block.get('mime_type')};base64,{block['base64']}"
    return block.get("image_url") or block.get("url")


def _tool_calls(message: Readable) -> list[dict[str, Any]]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.calls
    ]


def _has_functions(calls: Any) -> bool:
    return isinstance(calls, list) and all(isinstance(call, dict) and "args" not in call for call in calls)


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _is_sent(block: Any, signed: bool) -> bool:
    return _type_of(block) not in THINKING_BLOCKS or (signed and _is_signed(block))


def _is_signed(block: dict[str, Any]) -> bool:
    holders = (block, block.get("extras"), block.get("reasoning_content"))
    return any(isinstance(holder, dict) and holder.get(name) for holder in holders for name in _SIGNATURES)
