"""What a model call cost, from however its provider reports it."""

from collections.abc import Mapping
from typing import Any

from threadkeep.errors import InvalidInput
from threadkeep.limits import MAX_CALL_TOKENS
from threadkeep.store.usage import UNKNOWN, Charge

MODEL_CHARS = 200

_INPUT = ("input_tokens", "prompt_tokens", "input")
_OUTPUT = ("output_tokens", "completion_tokens", "output")
_INPUT_DETAILS = ("input_token_details", "input_tokens_details", "prompt_tokens_details")
_OUTPUT_DETAILS = ("output_token_details", "output_tokens_details", "completion_tokens_details")
_CACHED = ("cache_read", "cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens", "cached")
_REASONING = ("reasoning", "reasoning_tokens", "thinking_tokens")
_HOLDERS = ("usage_metadata", "usage", "token_usage")
_MODEL = ("model_name", "model", "model_id")
_UNREPORTED = (UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN)
_NO_FIELDS: dict[str, Any] = {}


def reported_charge(key: int, time_ms: int, usage: object, model: object = None) -> Charge:
    """From what a caller gave: a usage object or dict, or a whole response or message that holds one."""
    fields = _fields(usage)
    is_holder = any(name in fields for name in _HOLDERS)
    counts = _counts(_usage_in(fields) if is_holder else fields)
    if usage and not is_holder and counts[:2] == (UNKNOWN, UNKNOWN) and fields.keys().isdisjoint(_INPUT + _OUTPUT):
        raise InvalidInput(f"usage needs input_tokens or prompt_tokens, and output_tokens: got {usage!r:.200}")
    return Charge(key, time_ms // 1000, _printable(model) or model_of(fields), *counts)


def message_charge(key: int, time_ms: int, message: Mapping[str, Any]) -> Charge:
    """From what a message says of itself. Counts that make no sense are unknown, since it is stored regardless."""
    try:
        counts = _counts(_usage_in(message))
    except InvalidInput:
        counts = _UNREPORTED
    return Charge(key, time_ms // 1000, model_of(message), *counts)


def is_reported(charge: Charge) -> bool:
    return charge.input_tokens != UNKNOWN or charge.output_tokens != UNKNOWN


def model_of(fields: Mapping[str, Any]) -> str:
    return _printable(_first(_fields(fields.get("response_metadata")), _MODEL) or _first(fields, _MODEL))


def _printable(model: object) -> str:
    if not isinstance(model, str):
        return ""
    return (model if model.isprintable() else "".join(filter(str.isprintable, model)))[:MODEL_CHARS]


def _usage_in(holder: Mapping[str, Any]) -> Mapping[str, Any]:
    return _fields(_first(holder, _HOLDERS) or _first(_fields(holder.get("response_metadata")), _HOLDERS))


def _counts(usage: Mapping[str, Any]) -> tuple[int, int, int, int]:
    if not usage:
        return _UNREPORTED
    input, output = _count(usage, _INPUT), _count(usage, _OUTPUT)
    cached = _detail(usage, _INPUT_DETAILS, _CACHED)
    if input != UNKNOWN and "total_tokens" not in usage and "prompt_tokens" not in usage:
        for name in ("cache_read_input_tokens", "cache_creation_input_tokens"):  # Anthropic leaves these out
            input += max(0, _count(usage, (name,)))
    return input, output, cached, _detail(usage, _OUTPUT_DETAILS, _REASONING)


def _detail(usage: Mapping[str, Any], holders: tuple[str, ...], names: tuple[str, ...]) -> int:
    details = _first(usage, holders)
    count = UNKNOWN if details is None else _count(_fields(details), names)
    return _count(usage, names) if count == UNKNOWN else count


def _count(fields: Mapping[str, Any], names: tuple[str, ...]) -> int:
    value = _first(fields, names)
    if value is None:
        return UNKNOWN
    if type(value) not in (int, float) or not 0 <= value <= MAX_CALL_TOKENS or value % 1:
        name = next(name for name in names if fields.get(name) is value)
        raise InvalidInput(f"{name} must be a whole number from 0 to {MAX_CALL_TOKENS:,}, not {value!r:.80}")
    return int(value)


def _first(fields: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if name in fields and (value := fields[name]) is not None:
            return value
    return None


def _fields(value: Any) -> Mapping[str, Any]:
    if type(value) is dict:
        return value
    if value is None:
        return _NO_FIELDS
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ()) if name[0] != "_"}
    return {**slots, **getattr(value, "__dict__", {}), **(getattr(value, "__pydantic_extra__", None) or {})}
