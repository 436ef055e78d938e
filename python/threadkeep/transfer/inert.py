"""LangGraph's default serializer, less everything that imports or calls what the data names.

Stock messages and wrappers become values that the history stores natively. Any other object stays
`Opaque`, with the very bytes that will rebuild it for whoever has its class.
"""

import json
from dataclasses import dataclass
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from threadkeep._core import Opaque, RowDecoder, packed_weight
from threadkeep.errors import Damaged, Sealed
from threadkeep.history.codec import Classes, Codec, Serializer
from threadkeep.history.custom_codec import CustomCodec
from threadkeep.history.messages import MESSAGE_SHAPES, WRAPPER_SHAPES, identify
from threadkeep.history.seal import Seal
from threadkeep.history.serializers import unwrap
from threadkeep.langgraph.classes import codec_of, message_classes
from threadkeep.limits import UNTRUSTED_BYTES, UNTRUSTED_GROWTH
from threadkeep.transfer import pickles

LONG_ROW_BYTES = 32 << 10
MEMO_BYTES = 1 << 20  # besides eight of the largest row; more would only crowd the processor's cache
MEMO_ENTRY_BYTES = 1024

_PACK = ormsgpack.OPT_NON_STR_KEYS | ormsgpack.OPT_PASSTHROUGH_DATACLASS | ormsgpack.OPT_REPLACE_SURROGATES
_MODELS = (jsonplus.EXT_PYDANTIC_V2, jsonplus.EXT_PYDANTIC_V1)
_LOOKED_INTO = (*_MODELS, jsonplus.EXT_CONSTRUCTOR_POS_ARGS, jsonplus.EXT_CONSTRUCTOR_KW_ARGS)
_MESSAGES = {shape[:2]: number for number, shape in enumerate(MESSAGE_SHAPES)}
_OVERWRITE, _SEND = ([*shape[:2]] for shape in WRAPPER_SHAPES[1:])


@dataclass
class Overwrite:
    """This and `Send` stand for LangGraph's, which are slow to import and may not be installed."""

    value: Any


@dataclass
class Send:
    arg: Any
    node: str
    timeout: Any = None


_WRAPPERS = (_DeltaSnapshot, Overwrite, Send)


class InertSerializer:
    """Loads share their objects with earlier ones, so they must be left as they are."""

    def __init__(self) -> None:
        self._rows = RowDecoder()
        self._memo: dict[bytes, tuple[int, Any]] = {}  # for objects that come again in another place
        self._memo_bytes = self._kept_bytes = 0
        self._opaques = 0  # how many have been handed out, to tell whether a value holds any

    def loads_typed(self, typed: tuple[str, bytes]) -> Any:
        tag, data = typed
        match tag:
            case "msgpack":
                if len(data) > self._kept_bytes:
                    self._kept_bytes = len(data)
                if self._memo_bytes > MEMO_BYTES + 8 * self._kept_bytes:
                    self._memo, self._memo_bytes, self._kept_bytes = {}, 0, 0
                return self._vetted(data) if len(data) < LONG_ROW_BYTES else self._rows.decode(data, self._vetted)
            case "null":
                return None
            case "bytes":
                return data
            case "bytearray":
                return Opaque(tag, data)
            case "json":
                return _without_envelopes(json.loads(data))
            case "pickle":
                return pickles.split(data, lambda *parts: _validated(_message(*parts)))
        raise Sealed(f"its values have the type {tag!r}: give the serializer, or the key, that wrote them")

    def _vetted(self, data: bytes) -> Any:
        if packed_weight(data) > UNTRUSTED_BYTES + UNTRUSTED_GROWTH * len(data):
            raise Damaged("a value promises far more than it holds")
        return self._unpack(data)

    def _unpack(self, data: bytes) -> Any:
        return ormsgpack.unpackb(data, ext_hook=self._extension, option=ormsgpack.OPT_NON_STR_KEYS)

    def _extension(self, code: int, data: bytes) -> Any:
        known = self._memo.get(data)
        if known is not None and known[0] == code:
            value = known[1]
        elif code == jsonplus.EXT_DELTA_SNAPSHOT:
            return _DeltaSnapshot(self._unpack(data))
        else:
            value = self._object(code, data)
            if type(value) in _WRAPPERS:
                return value
            self._memo[data] = (code, value)
            self._memo_bytes += MEMO_ENTRY_BYTES + 2 * len(data)
        if type(value) is Opaque:
            self._opaques += 1
        return value

    def _object(self, code: int, data: bytes) -> Any:
        opaques, key, kind = self._opaques, 0, 0
        try:
            payload = self._unpack(data) if code in _LOOKED_INTO else None
        except ormsgpack.MsgpackDecodeError:  # the default serializer does not fail on it either
            payload = None
        match payload:
            case [str(), str(), dict(), *_] if code in _MODELS:
                module, name, fields = payload[:3]
                if self._opaques == opaques and (message := _message(module, name, fields)) is not None:
                    return message
                if "content" in fields:
                    key, kind = identify(fields)
            case [*name, [node, arg, *timeout]] if code == jsonplus.EXT_CONSTRUCTOR_POS_ARGS and name == _SEND:
                return Send(arg, node, *timeout)
            case [*name, {"value": value}] if code == jsonplus.EXT_CONSTRUCTOR_KW_ARGS and name == _OVERWRITE:
                return Overwrite(value)
        return Opaque("msgpack", ormsgpack.packb(ormsgpack.Ext(code, data)), key, kind)

    def dumps_typed(self, value: Any) -> tuple[str, bytes]:
        if value is None:
            return "null", b""
        if type(value) is bytes:
            return "bytes", value
        if type(value) is Opaque:
            return value.tag, value.data
        try:
            return "msgpack", _pack(value)
        except ormsgpack.MsgpackEncodeError:  # a part is in another format, so all of it must be
            pass
        try:
            return "json", json.dumps(value, default=_envelope).encode()
        except TypeError:
            return "pickle", pickles.join(value, {Overwrite: WRAPPER_SHAPES[1], Send: WRAPPER_SHAPES[2]})


def _message(module: str, name: str, fields: dict[str, Any]) -> Any:
    """A stock message, if it has just the usual fields. Capturing it runs its validators, once for each outline."""
    number = _MESSAGES.get((module, name))
    if number is None or tuple(fields) != MESSAGE_SHAPES[number].fields or not (cls := message_classes()[number]):
        return None
    message: Any = object.__new__(cls)
    message.__setstate__({"__dict__": fields, "__pydantic_extra__": {}})
    return message


def _validated(message: Any) -> Any:
    """What the default serializer would load."""
    try:
        return None if message is None else type(message)(**vars(message))
    except Exception:  # whatever the validators make of it is for its reader to see
        return None


def _without_envelopes(value: Any) -> Any:
    """The old JSON format wraps each object in a dict with the key `lc`."""
    if type(value) is list:
        return [_without_envelopes(part) for part in value]
    if type(value) is not dict:
        return value
    if "lc" not in value:
        return {key: _without_envelopes(part) for key, part in value.items()}
    fields = value.get("kwargs")
    identity = identify(fields) if isinstance(fields, dict) and "content" in fields else ()
    return Opaque("json", json.dumps(value).encode(), *identity)


def _envelope(value: Any) -> Any:
    if type(value) is not Opaque or value.tag != "json":
        raise TypeError
    return json.loads(value.data)


def _pack(value: Any) -> bytes:
    return ormsgpack.packb(value, default=_packable, option=_PACK)


def _packable(value: Any) -> Any:
    match value:
        case Opaque(tag="msgpack"):
            # As an `Ext` if it is one, since that may be a dict's key.
            is_extension = value.data[0] in b"\xc7\xc8\xc9\xd4\xd5\xd6\xd7\xd8"
            return (
                ormsgpack.unpackb(value.data, ext_hook=ormsgpack.Ext)
                if is_extension
                else ormsgpack.Fragment(value.data)
            )
        case Opaque(tag="bytes" | "bytearray"):
            return value.data
        case Opaque():
            raise TypeError
        case _DeltaSnapshot():
            return ormsgpack.Ext(jsonplus.EXT_DELTA_SNAPSHOT, _pack(value.value))
        case Overwrite():
            fields = {"value": value.value, "type": "__overwrite__"}
            return ormsgpack.Ext(jsonplus.EXT_CONSTRUCTOR_KW_ARGS, _pack([*_OVERWRITE, fields]))
        case Send():
            arguments = [value.node, value.arg, *([] if value.timeout is None else [value.timeout])]
            return ormsgpack.Ext(jsonplus.EXT_CONSTRUCTOR_POS_ARGS, _pack([*_SEND, arguments]))
    model = (type(value).__module__, type(value).__name__, vars(value), "model_validate_json")
    return ormsgpack.Ext(jsonplus.EXT_PYDANTIC_V2, _pack(model))


class _InertCodec(Codec):
    def __init__(self, seal: Seal) -> None:
        classes = Classes(message_classes(), _WRAPPERS, make_message=_opaque_message, make_wrapper=_wrap)
        super().__init__(InertSerializer(), classes, seal)
        self._dialect = classes.dialect(self._dump_nested, reload=_validated)


def _opaque_message(shape: int, fields: dict[str, Any]) -> Opaque:
    model = _pack((*MESSAGE_SHAPES[shape][:2], fields, "model_validate_json"))
    return Opaque("msgpack", ormsgpack.packb(ormsgpack.Ext(jsonplus.EXT_PYDANTIC_V2, model)))


def _wrap(shape: int, fields: dict[str, Any]) -> Any:
    return _WRAPPERS[shape](**fields)


def translators(serde: Serializer | None) -> tuple[Serializer, Codec]:
    """What reads and writes a stock saver's bytes, and what keeps the same values in a thread.

    A custom serializer is the only thing that knows its own bytes, so that one is run as it is.
    """
    if serde is not None and isinstance(custom := codec_of(serde), CustomCodec):
        return serde, custom
    _, seal = unwrap(serde)
    inert = InertSerializer()
    return inert if seal.cipher is None else EncryptedSerializer(seal.cipher, inert), _InertCodec(seal)
