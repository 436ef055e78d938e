"""Chunks on their way to and from the disk, through the database's cipher or custom serializer if it has one."""

from threadkeep.history.codec import Codec
from threadkeep.history.serializers import seal_for_bytes

_SEALED = b"\xff"  # no chunk starts with this


class Wrapper:
    def __init__(self, codec: Codec, own_origin: str) -> None:
        self.seals, self._trusted = codec.seals, ("", own_origin)
        self._seal, self._wary = (seal_for_bytes(codec, is_trusted=is_trusted) for is_trusted in (True, False))

    def close(self, chunk: bytes) -> bytes:
        return _SEALED + self._seal.close(chunk) if self.seals else chunk

    def ensure_closed(self, data: bytes) -> bytes:
        return data if data.startswith(_SEALED) else self.close(data)

    def open(self, data: bytes, origin: str) -> bytes:
        if not data.startswith(_SEALED):
            return data
        return (self._seal if origin in self._trusted else self._wary).open(data[len(_SEALED) :])
