"""Whatever a client or an imported file stores, readers get a value or a clear error, and others' sessions read on."""

import random

import ormsgpack
import pytest

import threadkeep
from tests.damage import forging
from tests.damage.support import THREADS, outcome, readers, seeds, sql
from tests.saver.support import Writer, thread
from threadkeep import _core
from threadkeep.errors import Damaged
from threadkeep.sessions import head

CASES = 25


def assert_bystanders_read_on(db):
    listed, cursor = [], ""
    while cursor is not None:
        page = db.sessions(limit=2, cursor=cursor)
        listed += [(found.id, found.title, found.meta, found.created_at, found.updated_at) for found in page]
        cursor = page.cursor
    assert ("bystander", "pear") in [found[:2] for found in listed]
    assert [hit.session.id for hit in db.search("pear")] == ["bystander"]
    db.search("apple", limit=None)
    assert [found.config["configurable"]["thread_id"] for found in db.saver().list(None)].count("graph-bystander") == 3


@seeds
@pytest.mark.parametrize("name", THREADS)
def test_malformed_blocks_under_valid_checksums(copies, name, seed):
    rng, refused = random.Random(f"{name}{seed}"), 0
    for case in range(CASES):
        path = next(copies)
        number, payload = rng.choice([*forging.payloads(path, name).items()])
        forging.store(path, name, number, forging.spoiled(payload, rng))
        with threadkeep.open(path) as db:
            refused += any(isinstance(outcome(read), Damaged) for read in [*readers(db, name).values()])
            session = db.session(name)
            if case % 5 == 0:
                assert_bystanders_read_on(db)
            db.check()
            db.search("apple", session=name)
            outcome(session.export)
            outcome(Writer(db.saver(), name).put, {"messages": ["more"]})
            outcome(db.saver().prune, [name])
            session.delete()
    assert refused > 0


@pytest.mark.parametrize(
    "details",
    [
        b"short",
        _core.pack_block(b"\xc1"),
        _core.pack_block(b"\xdd\xff\xff\xff\xff"),
        _core.sealed_block(b"\x01"),
        *(
            _core.pack_block(ormsgpack.packb((None, text)))
            for text in (b"[1]", b'{"title": 5, "meta": 6}', b'{"meta": {"a": %s}}' % (b"[" * 600 + b"]" * 600))
        ),
    ],
    ids=range(7),
)
def test_malformed_details_do_not_stop_a_listing(copies, details):
    sql(path := next(copies), "UPDATE labels SET details = ? WHERE thread = 'loop'", details)
    with threadkeep.open(path) as db:
        assert_bystanders_read_on(db)
        assert db.session("loop").meta == {}


@pytest.mark.parametrize("value", [-(2**63), -1, 2**63 - 1])
@pytest.mark.parametrize("columns", ["created_at, updated_at", "base, messages", "version, sealed"])
def test_odd_numbers_in_rows_do_not_stop_a_listing(copies, columns, value):
    statement = (
        f"UPDATE threads SET ({columns}, history_origin) = (?, ?, 'untrusted') WHERE thread NOT LIKE '%bystander'"
    )
    sql(path := next(copies), statement, value, value)
    with threadkeep.open(path) as db:
        assert_bystanders_read_on(db)
        for read in readers(db, "plain").values():
            outcome(read)


def test_a_listing_of_all_checkpoints_says_which_thread_it_left_out(copies, caplog):
    forging.make_thread(path := next(copies), "bad", forging.log_block(b"", forging.checkpoint(b"\x63")))
    with threadkeep.open(path) as db:
        assert_bystanders_read_on(db)
        assert "leaves out the thread 'bad'" in caplog.text
        with pytest.raises(Damaged):
            [*db.saver().list(thread("bad"))]


def test_earlier_states_that_lead_to_each_other_are_damage(copies):
    record = [2, "", "transcript", [b"", b""], [5, "transcript"]]
    forging.make_thread(path := next(copies), "bad", forging.log_block(b"", record))
    with threadkeep.open(path) as db, pytest.raises(Damaged, match="earlier state"):
        db.session("bad")._write(lambda draft: head.before(draft, 0))


@pytest.mark.parametrize(
    "packed",
    [b"\x81\x80\x01", b"\x81\xa7content" + b"\x91\x82\xa4type\xabtool_result\xa7content" * 480 + b"\xa1a"],
    ids=["dict_as_key", "deep"],
)
def test_a_message_that_cannot_be_read_is_a_placeholder(copies, packed):
    card = b"\x0c\x00\x03\x02\x03\x04\x03\x00\x03\x00"
    items = forging.batch(0, [forging.opaque(packed)]) + forging.batch(3, [card])
    entry = forging.checkpoint(transcript=b"\x0d" + forging.runs(forging.number(3, 0)))
    forging.make_thread(path := next(copies), "bad", forging.log_block(items, entry))
    with threadkeep.open(path) as db:
        assert [message.text for message in db.session("bad").messages()] == ["[unreadable]"]
        assert_bystanders_read_on(db)


def test_a_send_with_a_malformed_timeout_is_damage(copies):
    send = b"\x0b\x02\x03\x00\x05\x02n\x08\x00"
    forging.make_thread(path := next(copies), "bad", forging.log_block(b"", forging.checkpoint(send)))
    with threadkeep.open(path) as db, pytest.raises(Damaged, match="Send"):
        db.saver().get_tuple(thread("bad"))
