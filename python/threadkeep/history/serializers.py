"""Choosing how to store values, given the user's serializer."""

from typing import Any

from threadkeep.history.codec import NO_CLASSES, Classes, Codec, Serializer
from threadkeep.history.custom_codec import CustomCodec
from threadkeep.history.seal import NO_SEAL, Seal

# By name, so that no framework is imported. Subclasses may do anything, and so count as custom.
_DEFAULT = "langgraph.checkpoint.serde.jsonplus.JsonPlusSerializer"
_ENCRYPTING = "langgraph.checkpoint.serde.encrypted.EncryptedSerializer"


def _is(serializer: object, name: str) -> bool:
    return f"{type(serializer).__module__}.{type(serializer).__qualname__}" == name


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
    return CustomCodec(inner, classes, seal)
