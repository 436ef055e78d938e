"""Chunks on their way to and from the disk, through the database's cipher if it has one."""

from threadkeep.history.seal import Seal

_SEALED = b"\xff"  # no chunk starts with this


class Wrapper:
    def __init__(self, seal: Seal) -> None:
        self._seal, self.encrypts = seal, seal.cipher is not None

    def close(self, chunk: bytes) -> bytes:
        return _SEALED + self._seal.close(chunk) if self.encrypts else chunk

    def open(self, data: bytes) -> bytes:
        return self._seal.open(data[len(_SEALED) :]) if data.startswith(_SEALED) else data
