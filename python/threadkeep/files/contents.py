"""One session's view of the stored contents: sealing them, uploading them and reading them back."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import ormsgpack

from threadkeep import _core
from threadkeep.errors import Damaged, Forbidden, InvalidInput, Sealed
from threadkeep.history.serializers import seal_for_bytes
from threadkeep.limits import MAX_CONTENT_LEVELS, MAX_FILE_BYTES, MAX_LISTING_PAGES, checked_name
from threadkeep.sessions.rows import no_such_session
from threadkeep.store import contents as stored
from threadkeep.store.sql import Operation, P, R

if TYPE_CHECKING:
    from threadkeep.database import Scope
    from threadkeep.files.states import Change, State

SECRET_BYTES = 32
ASK_FROM_BYTES = 64 << 10  # less than this is sent sooner than asked about
READ_OBJECTS = 512
SHORTEST_CHUNK_BYTES = 4 << 10


class Contents:
    def __init__(self, scope: Scope, thread: str) -> None:
        self._store, self._tenant, self.thread = scope._engine.store, scope._tenant, thread
        self._codec = scope._engine.codec
        self._unstored: dict[str, bytes] = {}
        self._nearby: dict[bytes, bytes] = {}
        self.other_secrets: set[bytes | None] = set()
        """Those under which the session's steps were stored, perhaps in another database."""
        self._refresh()

    def _refresh(self) -> None:
        if (row := self.run(stored.read_file_space, self.thread)) is None:
            raise no_such_session(self.thread)
        self.project, self._is_sealed, origin, self._sealed_secret = row
        self._is_trusted = origin in ("", self._store.origin)
        self._seal = seal_for_bytes(self._codec, is_trusted=self._is_trusted)
        vars(self).pop("secret", None)

    @cached_property
    def secret(self) -> bytes | None:
        """What turns the hashes of sealed contents into their addresses."""
        return self.unpack(self._sealed_secret) if self._sealed_secret and self._seal.cipher else None

    def run(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._store.run(self._tenant, operation, *args, **kwargs)

    def check_project(self, named: str = "") -> None:
        """A folder that somebody else chose is not opened until the caller has named it too, or works in it."""
        if not (self.project or named):
            raise InvalidInput(f"the session {self.thread!r} has no project: make it in `db.for_project(folder)`")
        is_ours = self._is_trusted or not self.project
        if not is_ours and self.project not in (named, self._tenant.project) and self.project != os.getcwd():
            raise Forbidden(
                f"the session {self.thread!r} came from elsewhere and names the folder {self.project!r}:"
                " to let it change files there, reach it through `for_project` or --project"
            )

    def prepare_to_write(self, project: str = "", *, is_sealed: bool = False) -> None:
        """A session that has no project gets this one. `is_sealed` is for one that is not marked so yet."""
        self.check_project(project)
        if (is_sealed or self._is_sealed) and not self._seal.cipher:
            raise Sealed(
                f"the session {self.thread!r} is sealed: to store its files, give `threadkeep.open` its serializer"
            )
        if not self.project or (self._seal.cipher and not self.secret):
            secret = self.pack(os.urandom(SECRET_BYTES)) if self._seal.cipher else b""
            self.run(stored.claim_file_space, self.thread, checked_name("project folder", project), secret)
            self._refresh()

    def pack(self, value: Any) -> bytes:
        return self._seal.close(_core.pack_block(ormsgpack.packb(value)))

    def unpack(self, block: bytes) -> Any:
        return ormsgpack.unpackb(_core.unpack_block(self._seal.open(block)))

    # Writing

    def address(self, hash: bytes) -> str:
        return _core.object_address(hash, self.secret)

    def links(self, hashes: Sequence[bytes]) -> bytes:
        """How the store is told that these contents are needed."""
        return bytes.fromhex("".join([self.address(hash) for hash in sorted(set(hashes)) if hash]))

    def rows(self, objects: _core.Objects) -> list[stored.Object]:
        """Ready to be stored, and without most of those that are."""
        known = []
        if objects.size >= ASK_FROM_BYTES:
            known = self.run(stored.find_file_objects, self.thread, objects.addresses(self.secret))
        return [
            (address, links, self._seal.close(data)) for address, links, data in objects.rows(self.secret, {*known})
        ]

    def hold(self, objects: _core.Objects) -> None:
        """Makes them readable without storing them."""
        self._unstored.update((address, data) for address, _, data in objects.rows(self.secret, set()))

    # Reading

    def prefetching(self, changes: Sequence[Change], *, befores: bool) -> Iterator[Change]:
        """Fetches their first objects many at a time, which is all that there is of most files."""
        for first in range(0, len(changes), READ_OBJECTS // 2):
            some = changes[first : first + READ_OBJECTS // 2]
            states = [change.after for change in some] + [change.before for change in some if befores]
            self._nearby = self._fetch([state.hash for state in states if state.hash])
            yield from some

    def read(self, state: State) -> bytes:
        return b"".join(self.chunks(state))

    def chunks(self, state: State) -> Iterator[bytes]:
        """A file's content or a link's target. It may have been imported, so it must not outgrow its size."""
        left = min(state.size, MAX_FILE_BYTES)
        for payload, start in self._leaves(state.hash, 1 + left // SHORTEST_CHUNK_BYTES):
            if (left := left - len(payload) + start) < 0:
                break
            yield payload[start:]
        if left or state.size > MAX_FILE_BYTES:
            raise self._damaged("a content has the wrong size")

    def listing(self, top: bytes) -> _core.Listing:
        return _core.Listing(top, [payload for payload, _ in self._leaves(top, MAX_LISTING_PAGES)])

    def _leaves(self, top: bytes, most: int) -> Iterator[tuple[bytes, int]]:
        """In order, the objects below `top` that are not branches, and where the body of each starts."""
        level = [top]
        for _ in range(MAX_CONTENT_LEVELS):
            below: list[bytes] = []
            for payload, links, start in self.objects(level):
                if start < len(payload):
                    yield payload, start
                elif len(below) + len(links) <= most:
                    below += links
                else:
                    raise self._damaged("a content has too many parts")
            if not (level := below):
                return
        raise self._damaged("a content is nested too deeply")

    def objects(self, hashes: list[bytes]) -> Iterator[tuple[bytes, list[bytes], int]]:
        """The payload, the links and the start of the body of each, checked against its hash."""
        for first in range(0, len(hashes), READ_OBJECTS):
            some = hashes[first : first + READ_OBJECTS]
            blocks = self._fetch(some)
            for wanted in some:
                payload = _core.unpack_block(self._seal.open(blocks[wanted]))
                hash, links, start = _core.parse_object(payload)
                if hash != wanted:
                    raise self._damaged("a content does not match its hash")
                yield payload, links, start

    def _fetch(self, hashes: list[bytes]) -> dict[bytes, bytes]:
        found = {hash: self._nearby[hash] for hash in self._nearby.keys() & hashes}
        if self._unstored:
            found |= {hash: block for hash in hashes if (block := self._unstored.get(self.address(hash)))}
        for secret in (self.secret, *self.other_secrets - {self.secret}):
            if wanted := {_core.object_address(hash, secret): hash for hash in hashes if hash not in found}:
                rows = self.run(stored.read_file_objects, self.thread, [*wanted])
                found.update((wanted[address], block) for address, block in rows)
        if len(found) < len(set(hashes)):
            raise self._damaged("a content is missing")
        return found

    def _damaged(self, problem: str) -> Damaged:
        return Damaged(f"the files of the session {self.thread!r} are damaged: {problem}")
