"""Reading threads that somebody else wrote: another token of a server, or a file that was imported.

The default serializer calls whatever its data names. Such a thread is therefore loaded under
LangGraph's strict allowlist, plus the classes that the reader has listed, and never through pickle.
"""

import copy
from collections.abc import Collection
from functools import cached_property

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from threadkeep.errors import Forbidden
from threadkeep.history.codec import Codec
from threadkeep.langgraph.classes import codec_of

Allowlist = Collection[tuple[str, ...]]


class Codecs:
    """A saver's codec, and the wary one for threads that it does not trust."""

    def __init__(self, serde: SerializerProtocol, *, trust: bool, allowed: Allowlist = ()) -> None:
        self.serde, self.trust, self.allowed = serde, trust, allowed
        self.usual = codec_of(serde)

    def reading(self, is_trusted: bool) -> Codec:
        return self.usual if is_trusted or self.trust else self._wary

    @cached_property
    def _wary(self) -> Codec:
        return codec_of(_restricted(self.serde, self.allowed))


def _restricted(serde: SerializerProtocol, allowed: Allowlist) -> SerializerProtocol:
    if isinstance(serde, EncryptedSerializer):
        encrypting = copy.copy(serde)
        encrypting.serde = _restricted(serde.serde, allowed)
        return encrypting
    if not isinstance(serde, JsonPlusSerializer) or serde._custom_unpack_ext_hook:
        raise Forbidden(
            f"this thread was imported or written over HTTP by somebody else, and this {type(serde).__name__}"
            " cannot be held to an allowlist: pass trust=True to the saver if it may load whatever they wrote"
        )
    json_modules, msgpack_modules = serde._allowed_json_modules, serde._allowed_msgpack_modules
    strict = JsonPlusSerializer(
        allowed_json_modules=None if json_modules is True else json_modules,
        allowed_msgpack_modules=None if msgpack_modules is True else msgpack_modules,
    )
    restricted = copy.copy(serde)  # a subclass keeps its own methods and settings
    vars(restricted).update(vars(strict.with_msgpack_allowlist(allowed)))
    return restricted
