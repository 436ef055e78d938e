"""Encryption of whole blocks."""

from typing import Protocol

import ormsgpack

from threadkeep import _core
from threadkeep.errors import Sealed


class Cipher(Protocol):
    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]: ...

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes: ...


class Seal:
    """Passes blocks through a cipher, if there is one. Blocks that were stored in the clear still open."""

    def __init__(self, cipher: Cipher | None) -> None:
        self.cipher = cipher

    def close(self, block: bytes) -> bytes:
        if self.cipher is None:
            return block
        return _core.sealed_block(ormsgpack.packb(self.cipher.encrypt(block)))

    def open(self, block: bytes) -> bytes:
        if not _core.is_sealed(block):
            return block
        envelope = _core.unpack_block(block)
        if self.cipher is None:
            raise Sealed("the data is encrypted: open it with the serializer that wrote it (serde=)")
        try:
            return self.cipher.decrypt(*ormsgpack.unpackb(envelope))
        except Sealed:
            raise
        except Exception as error:
            raise Sealed(f"the data was encrypted with another key or cipher ({error})") from error


NO_SEAL = Seal(None)
