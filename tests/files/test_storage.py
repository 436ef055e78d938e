"""What file contents cost, who can reach them, and when they go."""

import os
import random
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import threadkeep
from tests.files.support import edit, on_disk, picture, say, write
from threadkeep import _core
from threadkeep.files import snapshots
from threadkeep.files.contents import Contents
from threadkeep.files.journal import Body
from threadkeep.files.states import ABSENT, Change, Kind, State
from threadkeep.files.upkeep import check_contents, free_contents
from threadkeep.store import contents, files, threads


def noise(seed, size=3000):
    """Too random to compress, so that it is stored as it is, and short enough to lie in one page."""
    return random.Random(seed).randbytes(size)


def address_of(root, name):
    scan = _core.Scan(os.fsencode(root), [name.encode()], 0, None, 1 << 20, [])
    scan.read(1 << 20)
    return scan.listing.state(name.encode())[3].hex()


def store_of(scope, operation, *arguments):
    return scope._engine.store.run(scope._tenant, operation, *arguments)


def size_after(url, root, work):
    with threadkeep.open(url) as db:
        work(db.for_project(root).session(create=True))
    return Path(url).stat().st_size


def test_a_tree_is_stored_once_and_a_small_edit_to_a_large_file_costs_little(sqlite_url, root):
    content = bytearray(noise(0, 4 << 20))
    write(root / "large", content)

    def edits(s):
        for number in range(10):
            say(s)
            content[number * 400_000 : number * 400_000] = b"inserted"
            edit(s, "large", content, track=("large", ".")[number % 2])

    first = size_after(sqlite_url, root, lambda s: edit(s, "note", "", track="."))
    assert size_after(sqlite_url, root, edits) - first < 10 * 40_000


def test_a_tree_too_large_for_one_write(s, root, monkeypatch):
    monkeypatch.setattr(snapshots, "BATCH_BYTES", 100_000)
    monkeypatch.setattr(snapshots, "WRITE_BYTES", 50_000)
    for number in range(10):
        write(root / f"{number % 3}/{number}", noise(number % 7, 90_000))
    start = picture(root)
    with s.track():
        for path in root.glob("*/*"):
            path.unlink()
    s.rewind(1)
    assert picture(root) == start


def test_a_routine_sweep_waits_for_an_upload(s, db, root):
    edit(s, "a", "1")
    assert store_of(db, contents.upload_file_objects, s.id, 1, [("00" * 16, b"", noise(0, 2 << 20))])
    edit(s, "a", "2")
    assert store_of(db, contents.find_file_objects, s.id, ["00" * 16]) == ["00" * 16]


def test_old_turns_expire_and_their_contents_are_freed(s, db, root):
    addresses = []
    for number in range(5):
        with s.track("a", keep_turns=2):
            write(root / "a", noise(number))
        addresses.append(address_of(root, "a"))
        say(s)
    assert [turn.expired for turn in s.turns()] == [True] * 3 + [False] * 3
    assert sum(free_contents(db)) > 6000
    assert sorted(store_of(db, contents.find_file_objects, s.id, addresses)) == sorted(addresses[2:])
    for refused in (s.rewind, s.diff):
        with pytest.raises(threadkeep.NotFound, match="no longer keeps"):
            refused(3)
    s.rewind(4)
    assert (root / "a").read_bytes() == noise(2)
    s.rewind(1, files=False)


def test_space_stays_bounded_without_upkeep(sqlite_url, root):
    def churn(s):
        for number in range(60):
            say(s)
            with s.track(keep_turns=3):
                write(root / "a", noise(number, 100_000))

    assert size_after(sqlite_url, root, churn) < 2_500_000


def test_deleting_a_session_erases_what_only_it_needed(sqlite_url, root):
    with threadkeep.open(sqlite_url) as db:
        project = db.for_project(root)
        kept, doomed = project.session(create=True), project.session(create=True)
        say(kept)
        write(root / "shared", noise(0))
        edit(kept, "shared", noise(1), track=".")
        edit(doomed, "secret", noise(2), track=".")
        (root / "secret").unlink()
        assert noise(2)[-50:] in on_disk(sqlite_url)
        doomed.delete()
        assert noise(2)[-50:] not in on_disk(sqlite_url)
        kept.rewind(1)
        assert (root / "shared").read_bytes() == noise(0)
        kept.delete()
        assert not any(trace in on_disk(sqlite_url) for trace in (noise(0)[-50:], noise(1)[-50:], bytes(root)))


def test_a_snapshot_in_memory_is_not_trusted_after_a_sweep(s, db, root):
    write(root / "a", "only in the baseline")
    os.utime(root / "a", (1, 1.5))
    edit(s, "b", "1", track=".")
    other = db.for_project(root).session(create=True)
    with other.track():
        pass
    other.delete()
    say(s)
    edit(s, "a", "changed", track=".")
    s.rewind(2)
    assert (root / "a").read_text() == "only in the baseline"


def test_one_user_can_neither_read_nor_detect_anothers_contents(db, root):
    ada, bob = (db.for_user(name).for_project(root) for name in ("ada", "bob"))
    hers, his = ada.session(create=True), bob.session(create=True)
    edit(his, "b", "his")
    edit(hers, "a", "hers", track=".")
    address = address_of(root, "a")
    assert store_of(ada, contents.find_file_objects, hers.id, [address]) == [address]
    for thread in (hers.id, his.id):
        assert store_of(bob, contents.find_file_objects, thread, [address]) == []
        assert store_of(bob, contents.read_file_objects, thread, [address]) == []
        assert store_of(bob, files.read_file_baselines, thread) == []
    assert store_of(bob, files.read_file_steps, hers.id) == []
    assert not store_of(bob, contents.upload_file_objects, his.id, 1, [("00" * 16, bytes.fromhex(address), b"")])
    assert [tuple(row) for row in store_of(bob, files.list_file_spaces)] == [("bob", str(root))]


def test_a_fork_and_an_import_rewind_without_their_source(s, db, root, tmp_path):
    write(root / "a", "0")
    edit(s, "a", "1", track=".")
    say(s)
    edit(s, "b", noise(1), track=".")
    whole, early = s.fork(), s.fork(2)
    assert [turn.files for turn in early.turns()] == [("a",)]
    assert noise(1) not in b"".join(row["data"] for row in store_of(db, threads.dump_thread, early.id)["file_copies"])
    with threadkeep.open(tmp_path / "other.db") as other:
        s.export(tmp_path / "export.jsonl")
        s.delete()
        for session in (*other.for_project(root).import_(tmp_path / "export.jsonl"), whole):
            session.rewind(1)
            assert (os.listdir(root), (root / "a").read_text()) == (["a"], "0")
            session.redo()
            assert (root / "b").read_bytes() == noise(1)


def imported(db, s, tamper):
    dump = store_of(db, threads.dump_thread, s.id)
    dump["threads"][0]["origin"] = threads.UNTRUSTED
    tamper(dump)
    store_of(db, threads.restore_thread, "imported", dump)
    return db.for_project(s.project).session("imported")


def test_an_imported_session_stays_in_the_project_that_the_caller_names(s, db, root, tmp_path):
    edit(s, "a", "payload")
    payload = State(Kind.FILE, 0o4755, 7, bytes.fromhex(address_of(root, "a")))
    paths = [b"../out", os.fsencode(tmp_path / "out"), b"x/../../out", b".git/hooks/x", b".GIT/x", b"", b"link/out"]
    (root / "link").symlink_to(tmp_path)
    body = Body(changes=[Change(path, payload, ABSENT) for path in [*paths, b"inside"]], largest_file=100)
    session = imported(db, s, lambda dump: dump["file_steps"][0].update(data=body.pack(Contents(db, s.id))))
    with pytest.raises(threadkeep.Forbidden, match="for_project"):
        db.session("imported").rewind(1)
    plan = session.rewind(1, force=True)
    assert (len(plan.skipped), plan.conflicts) == (len(paths) - 1, ["link"])
    assert not (tmp_path / "out").exists()
    assert {name: mode for name, (mode, _) in picture(root).items() if name not in ("a", "link")} == {
        "inside": "-rwxr-xr-x",
        "link/out": "-rwxr-xr-x",
    }


@pytest.mark.parametrize("table", ["file_copies", "file_steps"])
def test_forged_contents_are_damage_and_reach_no_other_session(s, db, root, table):
    write(root / "a", "old")
    edit(s, "a", "new")
    forged = _core.pack_block(b"\0bad")
    session = imported(db, s, lambda dump: [row.update(data=forged) for row in dump[table]])
    with pytest.raises(threadkeep.Damaged):
        session.rewind(1)
    assert (root / "a").read_text() == "new"
    assert [thread for thread, _ in check_contents(db)] == ["imported"]
    s.rewind(1)
    assert (root / "a").read_text() == "old"


def test_the_check_finds_a_damaged_baseline(sqlite_url, root):
    write(root / "untouched", "content")
    with threadkeep.open(sqlite_url) as db, closing(sqlite3.connect(sqlite_url, isolation_level=None)) as raw:
        s = db.for_project(root).session()
        edit(s, "a", "1", track=".")
        assert list(check_contents(db)) == []
        raw.execute("UPDATE file_objects SET data = x'00' WHERE address = ?", [address_of(root, "untouched")])
        assert [(thread, type(error)) for thread, error in check_contents(db)] == [(s.id, threadkeep.Damaged)]


class Deflating(JsonPlusSerializer):
    def dumps_typed(self, value):
        tag, data = super().dumps_typed(value)
        return tag, zlib.compress(data.hex().encode())

    def loads_typed(self, data):
        return super().loads_typed((data[0], bytes.fromhex(zlib.decompress(data[1]).decode())))


@pytest.mark.parametrize("serde", [EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16), Deflating()])
def test_a_sealed_database_shows_no_content_path_or_hash(sqlite_url, root, tmp_path, serde):
    name = "a-telling-name"
    write(root / name, noise(0))
    address = address_of(root, name)
    with threadkeep.open(sqlite_url, serde=serde) as db, threadkeep.open(tmp_path / "b.db", serde=serde) as other:
        s = db.for_project(root).session()
        say(s)
        edit(s, name, noise(1), track=".")
        stored = on_disk(sqlite_url)
        assert not any(
            trace in stored for trace in (noise(0)[-50:], name.encode(), address.encode(), bytes.fromhex(address))
        )
        threadkeep.copy(db, other)
        copy = other.session(s.id)
        edit(copy, name, noise(2), track=".")
        copy.rewind(1)
        assert (root / name).read_bytes() == noise(0)
        assert list(check_contents(other)) == []
    with threadkeep.open(sqlite_url) as keyless, pytest.raises(threadkeep.Sealed), keyless.session(s.id).track():
        pass
