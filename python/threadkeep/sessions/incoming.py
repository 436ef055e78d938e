"""Whatever a caller offers as a message, as the plain dict that is stored."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from enum import Enum
from typing import Any

from threadkeep._core import Each, Snapshot
from threadkeep.errors import InvalidInput, Unserializable
from threadkeep.history import Thread
from threadkeep.history.codec import Codec
from threadkeep.history.openai_style import CARRY, with_note

_OWN_KWARGS = ("note", "thinking", "lc_source", CARRY)


def plain_messages(
    given: Iterable[Any],
    *,
    note: str | None = None,
    thinking: str | None = None,
    keep_kwargs: Collection[str] | None = None,
) -> list[dict[str, Any]]:
    """`note` goes before the first user message and `thinking` with the last assistant's. `given` is not changed."""
    messages = [plain_message(one) for some in given for one in (some if isinstance(some, list) else [some])]
    if keep_kwargs is not None:
        kept = {*([keep_kwargs] if isinstance(keep_kwargs, str) else keep_kwargs), *_OWN_KWARGS}
        for message in messages:
            if isinstance(more := message.get("additional_kwargs"), dict):
                message["additional_kwargs"] = {name: value for name, value in more.items() if name in kept}
    if note:
        message = _first(messages, ("user", "human"), "a note needs a user message to go before")
        message["content"] = with_note(message.get("content"), note)
        _attach(message, "note", note)
    if thinking:
        _attach(
            _first(messages[::-1], ("assistant", "ai"), "thinking needs an assistant message"), "thinking", thinking
        )
    return messages


def plain_message(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        message = dict(given)
    elif isinstance(given, str):
        message = {"role": "user", "content": given}
    elif isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], str):
        message = {"role": given[0], "content": given[1]}
    elif hasattr(given, "additional_kwargs") and hasattr(given, "model_dump"):  # LangChain
        message = given.model_dump()
    elif hasattr(given, "to_input_item"):  # the OpenAI Agents SDK
        message = dict(given.to_input_item())
    elif hasattr(given, "model_dump"):
        message = given.model_dump(mode="json", exclude_none=True)
    elif dataclasses.is_dataclass(given) and not isinstance(given, type):
        message = dataclasses.asdict(given)
    else:
        raise InvalidInput(f"a {type(given).__name__} is not a message: give a dict with a role and content")
    if not isinstance(message.get("role") or message.get("type"), str):
        raise InvalidInput(f"a message needs a role, and this has only {', '.join(map(repr, message)) or 'nothing'}")
    for name, value in message.items():
        if isinstance(value, list | tuple) and any(hasattr(part, "model_dump") for part in value):
            message[name] = [_plain_part(part) for part in value]
    return message


def capture_messages(codec: Codec, thread: Thread, messages: list[dict[str, Any]]) -> Snapshot:
    """A date or a huge number among the fields is no reason to lose a message."""
    try:
        return codec.capture(thread, [Each(messages)])
    except Unserializable as error:
        try:
            return codec.capture(thread, [Each(_as_json_would(messages))])
        except RecursionError:
            raise error from None


def _as_json_would(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_as_json_would(name): _as_json_would(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_json_would, value)]
    if isinstance(value, Enum):
        return _as_json_would(value.value)
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if isinstance(value, int) and value.bit_length() > 63 else value


def _plain_part(part: Any) -> Any:
    """An SDK's content block or tool call, which callers often put in a dict of their own."""
    return part.model_dump(mode="json", exclude_none=True) if hasattr(part, "model_dump") else part


def _first(messages: list[dict[str, Any]], roles: tuple[str, ...], problem: str) -> dict[str, Any]:
    for message in messages:
        if (message.get("role") or message.get("type")) in roles:
            return message
    raise InvalidInput(problem)


def _attach(message: dict[str, Any], name: str, text: str) -> None:
    if isinstance(more := message.get("additional_kwargs"), dict):
        message["additional_kwargs"] = {**more, name: text}
    else:
        message[name] = text
