"""Choosing how to store values, given the user's serializer."""

import copy
from collections.abc import Collection
from typing import Any

from threadkeep import _core
from threadkeep.errors import Sealed
from threadkeep.history.codec import NO_CLASSES, Classes, Codec, Serializer
from threadkeep.history.seal import NO_SEAL, Seal

# By name, so that no framework is imported. Subclasses may do anything, and so count as custom.
_DEFAULT = "langgraph.checkpoint.serde.jsonplus.JsonPlusSerializer"
_ENCRYPTING = "langgraph.checkpoint.serde.encrypted.EncryptedSerializer"


def _base(serializer: object, name: str) -> Any:
    return next((cls for cls in type(serializer).__mro__ if f"{cls.__module__}.{cls.__qualname__}" == name), None)


def _is(serializer: object, name: str) -> bool:
    return _base(serializer, name) is type(serializer)


def restricted(serializer: Any, allowed: Collection[tuple[str, ...]] = ()) -> Any:
    """A copy that loads no pickle, and only the classes that LangGraph, its owner or `allowed` list.

    `None` if it is not of a kind that has an allowlist.
    """
    if _base(serializer, _ENCRYPTING):
        if (inner := restricted(serializer.serde, allowed)) is None:
            return None
        settings = {"serde": inner}
    elif (default := _base(serializer, _DEFAULT)) and not serializer._custom_unpack_ext_hook:
        json_modules, msgpack_modules = serializer._allowed_json_modules, serializer._allowed_msgpack_modules
        strict = default(
            allowed_json_modules=None if json_modules is True else json_modules,
            allowed_msgpack_modules=None if msgpack_modules is True else msgpack_modules,
        )
        settings = vars(strict.with_msgpack_allowlist(allowed))
    else:
        return None
    clone = copy.copy(serializer)  # a subclass keeps its own methods and settings
    vars(clone).update(settings)
    return clone


def unwrap(serializer: Any) -> tuple[Serializer | None, Seal]:
    """Parts an `EncryptedSerializer` from its cipher, which is given whole blocks after compression.

    That hides more than encrypting values one by one would, in less space and far fewer calls.
    """
    if _is(serializer, _ENCRYPTING):
        return serializer.serde, Seal(serializer.cipher)
    return serializer, NO_SEAL


def codec_for(serializer: Serializer | None, classes: Classes = NO_CLASSES) -> Codec:
    inner, seal = unwrap(serializer)
    if inner is None or _is(inner, _DEFAULT):
        return Codec(inner, classes, seal)
    from threadkeep.history.custom_codec import CustomCodec

    return CustomCodec(inner, classes, seal)


def wary(codec: Codec) -> Codec:
    """A saver's codec as a database would have it: only a saver revives whatever a thread names."""
    made = codec_for(restricted(codec.serializer) or codec.serializer)
    made.seal = codec.seal
    return made


def may_open(codec: Codec, *, is_trusted: bool) -> bool:
    """A serializer may run whatever its input names, so one without an allowlist is not given a stranger's bytes."""
    return is_trusted or not codec.hides_values or restricted(codec.serializer) is not None


def seal_for_bytes(codec: Codec, *, is_trusted: bool) -> Seal:
    """What files and events pass through. They are not values, so a custom serializer is given them as bytes."""
    return Seal(_ThroughSerializer(codec, may_open(codec, is_trusted=is_trusted))) if codec.hides_values else codec.seal


class _ThroughSerializer:
    """A custom serializer in a cipher's place."""

    def __init__(self, codec: Codec, is_trusted: bool) -> None:
        self._codec, self._is_trusted = codec, is_trusted

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        tag, data = self._codec.dumps(plaintext)
        if self._codec.loads(tag, data) != plaintext:
            raise Sealed("this serializer does not give bytes back as they were, so it cannot store files or events")
        return tag, self._codec.seal.close(_core.pack_block(data, compress=False))

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        if not self._is_trusted:
            raise Sealed("a custom serializer may run code, so it is not given what somebody else has stored")
        return bytes(self._codec.loads(ciphername, _core.unpack_block(self._codec.seal.open(ciphertext))))
