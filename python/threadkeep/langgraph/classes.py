"""The installed LangChain and LangGraph classes behind the format's shapes."""

import importlib
from functools import cache, partial
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2, JsonPlusSerializer
from pydantic import BaseModel

from threadkeep.errors import Damaged
from threadkeep.history.codec import Classes, Codec, Serializer
from threadkeep.history.messages import MESSAGE_SHAPES, WRAPPER_SHAPES, Shape
from threadkeep.history.packed import MALFORMED
from threadkeep.history.serializers import codec_for, unwrap


def codec_of(serde: Serializer) -> Codec:
    inner, _ = unwrap(serde)
    reviver = inner if type(inner) is JsonPlusSerializer else JsonPlusSerializer()
    # A serializer with a hook of its own decides what every message is read back as.
    messages = [None] * len(MESSAGE_SHAPES) if reviver._custom_unpack_ext_hook else message_classes()
    return codec_for(serde, Classes(messages, wrapper_classes(), BaseModel, partial(_revive, reviver), _wrap))


def _installed(shape: Shape) -> Any:
    try:
        return getattr(importlib.import_module(shape.module), shape.name, None)
    except ImportError:  # the checkpoint library can be used without LangGraph itself
        return None


@cache
def message_classes() -> list[type | None]:
    classes = map(_installed, MESSAGE_SHAPES)
    return [
        cls if cls and tuple(cls.model_fields) == shape.fields and not cls.__private_attributes__ else None
        for cls, shape in zip(classes, MESSAGE_SHAPES, strict=True)
    ]


@cache
def wrapper_classes() -> list[Any]:
    return [_installed(shape) for shape in WRAPPER_SHAPES]


def _revive(serde: JsonPlusSerializer, shape: int, fields: dict[str, Any]) -> Any:
    """Hands the serializer a message as it would have written it."""
    module, name, _ = MESSAGE_SHAPES[shape]
    model = ormsgpack.packb((module, name, fields, "model_validate_json"), option=ormsgpack.OPT_NON_STR_KEYS)
    return serde.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(EXT_PYDANTIC_V2, model))))


def _wrap(shape: int, fields: dict[str, Any]) -> Any:
    cls = wrapper_classes()[shape]
    try:
        return cls(**fields) if cls else fields
    except MALFORMED as error:
        raise Damaged(f"a stored {cls.__name__} is malformed: {error}") from error
