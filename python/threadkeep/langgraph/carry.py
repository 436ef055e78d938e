"""Capping the `turn_carry` of summaries on their way to the store. The caller's objects are never changed."""

import copy
import operator
from collections.abc import Collection
from functools import cache
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptEntry, _TranscriptWrite

from threadkeep._core import cap_carry
from threadkeep.history.messages import WRAPPER_SHAPES
from threadkeep.history.openai_style import CARRY
from threadkeep.langgraph.classes import wrapper_classes

MAX_DEPTH = 8
"""Enough for a message in the state that a `Send` takes to a subgraph."""


@cache
def _state_fields() -> dict[Any, str]:
    """The field in which each of LangGraph's wrappers holds messages."""
    fields = {cls: shape.fields[0] for cls, shape in zip(wrapper_classes(), WRAPPER_SHAPES, strict=True)}
    return fields | {_TranscriptWrite: "entries", _TranscriptEntry: "value"}


def capped(value: Any, limit: int, depth: int = MAX_DEPTH) -> Any:
    """`value` itself, or a copy as far down as each message whose carry is too long."""
    if isinstance(value, BaseMessage):
        extra = value.additional_kwargs
        if CARRY not in extra or (shorter := _with_capped_carry(extra, limit)) is extra:
            return value
        return value.model_copy(update={"additional_kwargs": shorter})
    if not depth:
        return value
    if type(value) is dict:
        if CARRY in value:
            return _with_capped_carry(value, limit)
        parts = _capped_parts(value.values(), limit, depth)
        return value if parts is None else dict(zip(value, parts, strict=True))
    if type(value) in (list, tuple):
        parts = _capped_parts(value, limit, depth)
        return value if parts is None else type(value)(parts)
    return _capped_wrapper(value, limit, depth)


def _capped_wrapper(value: Any, limit: int, depth: int) -> Any:
    field = _state_fields().get(type(value))
    if field is None or (state := capped(getattr(value, field), limit, depth - 1)) is getattr(value, field):
        return value
    if isinstance(value, _DeltaSnapshot | _TranscriptWrite | _TranscriptEntry):
        return value._replace(**{field: state})
    wrapper = copy.copy(value)
    setattr(wrapper, field, state)
    return wrapper


def _capped_parts(parts: Collection[Any], limit: int, depth: int) -> list[Any] | None:
    """`None` if none of them changes."""
    results = [capped(part, limit, depth - 1) for part in parts]
    return None if all(map(operator.is_, results, parts)) else results


def _with_capped_carry(fields: dict[str, Any], limit: int) -> dict[str, Any]:
    carry = fields[CARRY]
    if not isinstance(carry, list | tuple) or len(kept := cap_carry(carry, limit)) == len(carry):
        return fields
    return {**fields, CARRY: kept}
