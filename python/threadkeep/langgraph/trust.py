"""Reading threads that somebody else wrote: another token of a server, or a file that was imported.

The default serializer calls whatever its data names. Such a thread is therefore loaded under
LangGraph's strict allowlist, plus the classes that the reader has listed, and never through pickle.
"""

from collections.abc import Collection
from functools import cached_property

from langgraph.checkpoint.serde.base import SerializerProtocol

from threadkeep.errors import Forbidden
from threadkeep.history.codec import Codec
from threadkeep.history.serializers import restricted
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
        if (strict := restricted(self.serde, self.allowed)) is None:
            raise Forbidden(
                f"this thread was imported or written over HTTP by somebody else, and this {type(self.serde).__name__}"
                " cannot be held to an allowlist: pass trust=True to the saver if it may load whatever they wrote"
            )
        return codec_of(strict)
