"""A database's cold tier: the form and names of its objects, and who may change them."""

import os
import re

import ormsgpack

from threadkeep import _core
from threadkeep.errors import Damaged
from threadkeep.store.cold.objects import objects_at
from threadkeep.store.cold.records import Settings

Blocks = dict[int, bytes]

NAME_BYTES = 16
PREFIXES = [f"{number:02x}" for number in range(256)]


def pack(blocks: list[tuple[int, bytes]]) -> tuple[str, bytes]:
    """An object and its name, which is its BLAKE3 key. Random bytes in it make sure that no name is used twice."""
    data = _core.pack_block(ormsgpack.packb((os.urandom(16), blocks)), compress=False)
    return data[:NAME_BYTES].hex(), data


class Tier:
    """An object is at `<id>/<its name's first two digits>/<name>`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._objects = objects_at(settings.location)
        self._claim_path = f"{settings.id}/adopted"

    def read(self, thread: str, name: str) -> Blocks:
        path = self._path(name)
        data = self._objects.get(path)
        try:
            if data is None:
                raise Damaged("it is missing")
            if data[:NAME_BYTES].hex() != name:
                raise Damaged("it holds something else")
            return dict(ormsgpack.unpackb(_core.unpack_block(data))[1])
        except Damaged as error:
            raise Damaged(
                f"cannot read the archived thread {thread!r} from {path} in {self.settings.location}: {error}"
            ) from None

    def has(self, name: str) -> bool:
        return self._objects.get(self._path(name)) is not None

    def write(self, name: str, data: bytes) -> None:
        self._objects.put(self._path(name), data)

    def delete(self, names: list[str]) -> None:
        self._objects.delete([self._path(name) for name in names])

    def list(self, prefix: str) -> dict[str, float]:
        """The objects of our own shape whose names start so, and when each was written."""
        folder = f"{self.settings.id}/{prefix}"
        ours = re.compile(f"{folder}/({prefix}[0-9a-f]{{{2 * NAME_BYTES - 2}}})")
        return {match[1]: time for path, time in self._objects.list(folder).items() if (match := ours.fullmatch(path))}

    def is_claimed_by_another(self) -> bool:
        """Whether a copy of the database has adopted the tier since this one did."""
        return self._objects.get(self._claim_path) not in (None, self.settings.claim.encode())

    def claim(self, claim: str) -> None:
        self._objects.put(self._claim_path, claim.encode())

    def _path(self, name: str) -> str:
        return f"{self.settings.id}/{name[:2]}/{name}"
