"""The limits on files, imports, requests and whole values hold on both sides, under caps on memory and time."""

import io
import math
import os
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import threadkeep
from tests.damage.caps import capped, needs_linux
from tests.damage.forging import varint
from tests.damage.support import sql
from tests.saver.support import Writer, noise, stored, thread
from tests.server.hosting import TOKEN, Running
from tests.server.support import client_of
from threadkeep import Damaged, InvalidInput, _core, limits
from threadkeep.files.contents import Contents
from threadkeep.files.journal import Body
from threadkeep.files.states import ABSENT, Change, Kind, State
from threadkeep.server import create_app
from threadkeep.store.remote import wire

pytestmark = needs_linux


def track_files(path, folder):
    large, text = Path(folder, "large"), Path(folder, "text")
    with threadkeep.open(path) as db:
        session = db.for_project(folder).session()
        session.append("Go")
        with session.track(max_file_bytes=limits.MAX_FILE_BYTES):
            large.touch()
            os.truncate(large, limits.MAX_FILE_BYTES + 1)
            text.write_text("x" * (limits.MAX_DIFF_BYTES - 1) + "\n")
            text.with_name("longer").write_text("y" * limits.MAX_DIFF_BYTES + "\n")
        diff = session.diff()
        assert diff.skipped == ["large"]
        assert {file.path: len(file.patch) > limits.MAX_DIFF_BYTES for file in diff.files} == {
            "text": True,
            "longer": False,
        }
        with pytest.raises(InvalidInput, match="max_file_bytes"):
            session.track(max_file_bytes=limits.MAX_FILE_BYTES + 1)
        session.track("x" * (limits.MAX_PATH_BYTES // 4))
        with pytest.raises(InvalidInput, match="too long"):
            session.track("x" * (limits.MAX_PATH_BYTES // 4 + 1))


def read_imported_files(path, folder):
    """Each object is its number of links, the links, and a body."""
    with threadkeep.open(path) as db:
        source = db.for_project(folder).session("s", create=True)
        source.append("Go")
        with source.track():
            Path(folder, "a").touch()

        def store(payload):
            address, block = _core.parse_object(payload)[0], _core.pack_block(payload)
            sql(path, "INSERT OR IGNORE INTO file_copies VALUES ('s', ?, x'', ?)", address.hex(), block)
            return address

        def diff(name, levels):
            top = store(b"\0text")
            for _ in range(levels - 1):
                top = store(b"\1" + top)
            body = Body(changes=[Change(name, ABSENT, State(Kind.FILE, 0o600, 4, top))])
            sql(path, "UPDATE file_steps SET data = ?", body.pack(Contents(db, "s")))
            return source.diff()

        assert "+text" in diff(b"x" * limits.MAX_PATH_BYTES, limits.MAX_CONTENT_LEVELS)
        with pytest.raises(Damaged, match="malformed path"):
            diff(b"x" * (limits.MAX_PATH_BYTES + 1), 1)
        with pytest.raises(Damaged, match="nested too deeply"):
            diff(b"x", limits.MAX_CONTENT_LEVELS + 1)
        top, width = store(b"\0page"), math.isqrt(limits.MAX_LISTING_PAGES) + 1
        for _ in range(2):
            top = store(varint(width) + top * width)
        with pytest.raises(Damaged, match="too many parts"):
            Contents(db, "s").listing(top)


class EndlessChat(io.TextIOBase):
    start = '{"role": "user", "content": "'

    def read(self, size):
        text, self.start = self.start[:size].ljust(size, "x"), self.start[size:]
        return text


def import_without_end(path):
    with threadkeep.open(path) as db:
        with pytest.raises(InvalidInput, match=f"{limits.MAX_IMPORT_CHARACTERS:,} characters"):
            db.import_(EndlessChat())
        assert db.sessions() == []


def ask_a_server(path):
    with threadkeep.open(path) as db, Running(create_app(db, token=TOKEN)) as server:
        db.session("s", create=True).append(["word"] * (limits.MAX_PAGE_LENGTH + 1))
        with client_of(server.url, TOKEN) as api:
            for query, kind in [("messages?session=s&last", "messages"), ("search?q=word&limit", "hits")]:
                assert len(api.get(f"{query}={limits.MAX_PAGE_LENGTH}").json()[kind]) == limits.MAX_PAGE_LENGTH
                assert api.get(f"{query}={limits.MAX_PAGE_LENGTH + 1}").status_code == 400
        for length, status in [(limits.MAX_REQUEST_BYTES, b"100"), (limits.MAX_REQUEST_BYTES + 1, b"413")]:
            with socket.create_connection((urlsplit(server.url).hostname, server.port)) as connection:
                headers = f"authorization: Bearer {TOKEN}\r\n{wire.PROTOCOL_HEADER}: {wire.PROTOCOL}\r\nhost: here"
                waiting = f"expect: 100-continue\r\ncontent-length: {length}"
                connection.sendall(f"POST {wire.COMMIT} HTTP/1.1\r\n{headers}\r\n{waiting}\r\n\r\n".encode())
                assert connection.recv(100).split()[1] == status


def read_what_a_serializer_made_longer(path):
    def padded(text, size):
        return _core.pack_block(b"\x92\xc0\xc6" + size.to_bytes(4) + text.ljust(size))  # no tag, and these bytes

    with threadkeep.open(path) as db:
        session = db.session("s", create=True)
        session.update(title="Title")
        session.send("Mail")
        for spare, title in [(1000, "Title"), (0, "[unreadable]")]:
            size = limits.SERIALIZED_GROWTH * limits.MAX_META_BYTES - spare
            sql(path, "UPDATE labels SET details = ?", padded(b'{"title": "Title"}', size))
            assert db.session("s").title == title
        sql(path, "UPDATE inbox SET data = ?", padded(b"[]", limits.SERIALIZED_GROWTH * limits.MAX_MAIL_BYTES))
        with pytest.raises(Damaged, match="unfolds past"):
            session.inbox()


def store_a_list_past_the_limit(path):
    with threadkeep.open(path) as db:
        Writer(db.saver()).put({"messages": [None] * (limits.MAX_LIST_ITEMS + 1)})
    with threadkeep.open(path) as db:
        assert len(stored(db.saver(), thread())["messages"]) == limits.MAX_LIST_ITEMS + 1


def store_what_unfolds_around_the_limit(path):
    def repeating(mebibytes):
        return {"notes": [["x" * (1 << 20)] * 16] * (mebibytes // 16)}

    within = (limits.MAX_UNFOLDED_BYTES >> 20) - 16
    with threadkeep.open(path) as db:
        (writer := Writer(db.saver())).put(repeating(within))
        with pytest.raises(InvalidInput, match="unfolds past"):
            writer.put(repeating(within + 32))
    with threadkeep.open(path) as db:
        assert sum(map(len, stored(db.saver(), thread())["notes"])) == within


@pytest.mark.parametrize(
    "work", [ask_a_server, read_what_a_serializer_made_longer, store_what_unfolds_around_the_limit]
)
def test_a_limit_holds(sqlite_url, work):
    capped(work, sqlite_url)


@pytest.mark.parametrize("work", [import_without_end, store_a_list_past_the_limit])
def test_a_limit_of_hundreds_of_megabytes_holds(sqlite_url, work):
    capped(work, sqlite_url, cap_bytes=1536 << 20)


@pytest.mark.parametrize("work", [track_files, read_imported_files])
def test_the_limits_on_files_hold(sqlite_url, tmp_path, work):
    (folder := tmp_path / "project").mkdir()
    capped(work, sqlite_url, folder)


def write_to_postgres(url):
    from threadkeep.store.postgres import values

    base = url.rpartition("=")[0]
    longest = url.rpartition("=")[2].ljust(limits.MAX_SCHEMA_BYTES, "x")
    for schema in (longest + "x", longest[:-1] + "é"):
        with pytest.raises(InvalidInput, match="schema"):
            threadkeep.open(f"{base}={schema}")
    values.MAX_STATEMENT_BYTES = limits.MAX_STATEMENT_BYTES >> 10  # a gigabyte that does not compress takes too long
    with threadkeep.open(f"{base}={longest}") as db:
        (writer := Writer(db.saver())).put({"notes": noise(1, values.MAX_STATEMENT_BYTES)})
        with pytest.raises(InvalidInput, match="this write is"):
            writer.put({"notes": noise(2, 3 * values.MAX_STATEMENT_BYTES)})
        assert stored(db.saver(), thread()) == {"notes": noise(1, values.MAX_STATEMENT_BYTES)}


def test_the_limits_of_postgres_hold(postgres_url):
    capped(write_to_postgres, postgres_url)
