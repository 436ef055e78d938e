"""Taking one message's content out of stored values, and leaving them the shape that their graph expects."""

import copy
import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import ormsgpack

from threadkeep._core import Opaque
from threadkeep.errors import Sealed
from threadkeep.history.codec import Classes, Codec
from threadkeep.history.messages import MESSAGE_SHAPES, WRAPPER_SHAPES, Kind, fields_of, identify
from threadkeep.history.readable import Readable, blocks_of, read_message

FORGOTTEN = "[forgotten]"
TELLING_LENGTH = 12
"""A shorter text that stands outside any message, such as "done", is no sign of a copy."""

_KEPT = {"role", "type", "id", "name", "tool_call_id", "call_id", "tool_use_id", "status", "usage_metadata"}
_MODEL_SLOTS = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_MESSAGES = [type(shape.name, (), {"__slots__": _MODEL_SLOTS}) for shape in MESSAGE_SHAPES]
_WRAPPERS = [type(shape.name, (SimpleNamespace,), {}) for shape in WRAPPER_SHAPES]

STAND_INS = Classes(_MESSAGES, _WRAPPERS, make_wrapper=lambda shape, fields: _WRAPPERS[shape](**fields))
"""Unlike the dicts that `INERT` makes, these are stored again as what they were."""


class _Ext(NamedTuple):
    """An object as LangGraph's serializer wrote it."""

    code: int
    parts: Any


def texts_of(message: Readable) -> set[str]:
    """What a copy of the message, or of a part of it, would hold."""
    found = {message.text, message.thinking, *_strings(message.fields.get("artifact"), TELLING_LENGTH)}
    content = message.fields.get("content")
    found.update([content] if isinstance(content, str) else _strings(_without_names(content), TELLING_LENGTH))
    for call in message.calls:
        found.update(_strings(call.arguments, TELLING_LENGTH))
        with suppress(ValueError):
            found.update(_strings(json.loads(call.arguments), TELLING_LENGTH))
    return found - {"", FORGOTTEN}


class Redactor:
    """Its methods return the very value that they were given if it holds nothing to erase."""

    def __init__(
        self, codec: Codec, keys: Collection[int], versions: list[Readable], kept: set[str], place: int
    ) -> None:
        """`kept` are the texts of other messages, and `place` is how many came before this one in the context."""
        self._codec, self._keys, self._place = codec, keys, place
        self._texts = {text for version in versions for text in texts_of(version)} - kept
        self._calls = {call.id for version in versions for call in version.calls}
        quotes = {version.text for version in versions if len(version.text) >= TELLING_LENGTH} & self._texts
        quotes |= {json.dumps(text, ensure_ascii=is_ascii)[1:-1] for text in quotes for is_ascii in (True, False)}
        self._quotes = sorted(quotes, key=len, reverse=True)

    def is_quoted_in(self, text: str) -> bool:
        return any(quote in text for quote in self._quotes)

    def scrub(self, value: Any, shortest: int, *, quotes: bool = False) -> Any:
        """Erases the message wherever it is in `value`, and copies of its texts that have at least this length.

        With `quotes`, its text is also cut out of longer ones that are not messages.
        """
        if isinstance(value, str):
            if len(value) >= shortest and value in self._texts:
                return FORGOTTEN
            for quote in self._quotes if quotes else ():
                value = value.replace(quote, FORGOTTEN) if quote in value else value
            return value
        if type(value) is Opaque:
            return self._inside(value, lambda opened: self.scrub(opened, shortest, quotes=quotes))
        if isinstance(value, list | tuple):
            parts = [self.scrub(part, shortest, quotes=quotes) for part in value]
            if all(new is old for new, old in zip(parts, value, strict=True)):
                return value
            return value._make(parts) if hasattr(value, "_make") else type(value)(parts)
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        if not isinstance(fields, dict):
            return value
        key, kind = identify(fields)
        if key in self._keys or (kind and "content" in fields and "messages" not in fields):
            text = read_message(fields).text
            if key in self._keys or (text in self._texts and (not key or len(text) >= TELLING_LENGTH)):
                return self.blank(value)
            if kind != Kind.SUMMARY:  # another message keeps its own words, but a summary carries calls
                return value
        if isinstance(id := fields.get("id"), str) and id in self._calls:
            return _with_fields(value, _blank_call(fields))
        scrubbed = {name: self.scrub(part, shortest, quotes=quotes) for name, part in fields.items()}
        if type(cutoff := fields.get("cutoff_index")) is int and cutoff > self._place and fields.get("summary_message"):
            scrubbed["summary_message"] = self.blank(fields["summary_message"])  # deepagents' kind of summary
        return _with_fields(value, scrubbed)

    def blank(self, message: Any) -> Any:
        if type(message) is Opaque:
            return self._inside(message, self.blank)
        if isinstance(message, str):
            return FORGOTTEN
        if isinstance(message, _Ext):
            module, name, fields, *rest = message.parts
            return message._replace(parts=[module, name, self.blank(fields), *rest])
        if isinstance(message, list | tuple):
            return type(message)([*message[:1], FORGOTTEN])
        fields = fields_of(message)
        # A LangChain class may require fields of its own, whereas a dict's may hold anything.
        is_model = "additional_kwargs" in fields and "type" in fields
        blank = {name: self.scrub(part, 1) if name not in _KEPT else part for name, part in fields.items()}
        blank = blank if is_model else {name: part for name, part in blank.items() if name in _KEPT}
        blank |= {name: make(fields[name]) for name, make in _BLANKS.items() if name in fields}
        return message if blank == fields else _with_fields(message, blank)

    def _inside(self, opaque: Opaque, change: Callable[[Any], Any]) -> Opaque:
        try:
            if self._codec.hides_values:
                opened = self._codec.load(opaque)
                return opaque if (changed := change(opened)) is opened else self._codec.dump(changed)
            if opaque.tag == "msgpack":
                opened = _unpack(opaque.data)
                if (changed := change(opened)) is opened:
                    return opaque
                return Opaque(opaque.tag, _pack(changed), opaque.key, opaque.kind)
        except (Sealed, ormsgpack.MsgpackDecodeError):
            pass
        data = opaque.data
        for text in self._texts:  # a mask of the same length leaves a pickle whole
            if len(encoded := text.encode(errors="replace")) >= TELLING_LENGTH:
                data = data.replace(encoded, b"*" * len(encoded))
        return opaque if data == opaque.data else Opaque(opaque.tag, data, opaque.key, opaque.kind)


def _with_fields(value: Any, fields: dict[Any, Any]) -> Any:
    old = value if isinstance(value, dict) else vars(value)
    if fields.keys() == old.keys() and all(part is old[name] for name, part in fields.items()):
        return value
    if isinstance(value, dict):
        return fields
    changed = copy.copy(value)
    vars(changed).update(fields)
    return changed


def _blank_call(call: dict[str, Any]) -> dict[str, Any]:
    blank = dict(call)
    for name in call.keys() & {"args", "arguments", "input"}:
        blank[name] = "{}" if isinstance(call[name], str) else {}
    if isinstance(call.get("function"), dict):
        blank["function"] = _blank_call(call["function"])
    return blank


def _blank_content(content: Any) -> Any:
    """Calls and results stay, emptied, so that each still has its counterpart."""
    blocks = blocks_of(content)
    results = [block | {"content": FORGOTTEN} for block in blocks if block.get("type") == "tool_result"]
    calls = [_blank_call(_names(block) | {"input": {}}) for block in blocks if block.get("type") == "tool_use"]
    return results or ([{"type": "text", "text": FORGOTTEN}, *calls] if calls else FORGOTTEN)


def _blank_kwargs(kwargs: Any) -> dict[str, Any]:
    return {"lc_source": kwargs["lc_source"]} if isinstance(kwargs, dict) and "lc_source" in kwargs else {}


_BLANKS: dict[str, Callable[[Any], Any]] = {
    "content": _blank_content,
    "additional_kwargs": _blank_kwargs,
    "output": lambda _: FORGOTTEN,
    "arguments": lambda _: "{}",
    "summary": lambda _: [],
    "artifact": lambda _: None,
    "response_metadata": lambda _: {},
    **dict.fromkeys(
        ["tool_calls", "invalid_tool_calls", "tool_call_chunks"], lambda calls: [*map(_blank_call, blocks_of(calls))]
    ),
}


def _names(block: dict[str, Any]) -> dict[str, Any]:
    return {name: part for name, part in block.items() if name in _KEPT}


def _without_names(content: Any) -> list[Any]:
    return [part for block in blocks_of(content) for name, part in block.items() if name not in _KEPT]


def _strings(value: Any, shortest: int) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= shortest:
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part, shortest)


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(
        data, ext_hook=lambda code, inner: _Ext(code, _unpack(inner)), option=ormsgpack.OPT_NON_STR_KEYS
    )


def _pack(value: Any) -> bytes:
    return ormsgpack.packb(
        value, default=lambda ext: ormsgpack.Ext(ext.code, _pack(ext.parts)), option=ormsgpack.OPT_NON_STR_KEYS
    )
