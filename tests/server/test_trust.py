"""Who may have the serializer call what a thread names."""

import pickle
from dataclasses import dataclass
from functools import partial

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

import threadkeep
from tests.saver.support import chat
from tests.server.support import config, get, put, say
from threadkeep import Forbidden, Sealed
from threadkeep.history.serializers import codec_for
from threadkeep.sessions import details
from threadkeep.store import EVERYONE, Write, moves, sessions, threads


@dataclass
class Point:
    x: int


class OnlyPickled:
    pass


class Subclassed(JsonPlusSerializer):
    pass


class Pickling:
    def dumps_typed(self, value):
        return "pickle", pickle.dumps(value)

    def loads_typed(self, data):
        return pickle.loads(data[1])


POINT = [(Point.__module__, "Point")]
BLOCKED = {"x": 1}


def encrypting(serde):
    return EncryptedSerializer.from_pycryptodome_aes(serde, key=b"k" * 16)


@pytest.fixture
def runner(http_url, local, connect):
    return connect(http_url, token=local.tokens.create(user="ada").secret)


@pytest.mark.parametrize("wrap", [lambda serde: serde, encrypting], ids=["clear", "encrypted"])
@pytest.mark.parametrize("kind", [JsonPlusSerializer, Subclassed])
def test_only_the_token_that_wrote_a_thread_trusts_it(http_url, local, connect, runner, wrap, kind):
    put(runner.saver(serde=wrap(kind())), Point(1))
    assert get(runner.saver(serde=wrap(kind()))) == Point(1)
    for elsewhere in (local, connect(http_url), connect(http_url, token=local.tokens.create(user="ada").secret)):
        assert get(elsewhere.saver(serde=wrap(kind()))) == BLOCKED
        assert get(elsewhere.saver(serde=wrap(kind()), trust=True)) == Point(1)
        assert get(elsewhere.saver(serde=wrap(kind(allowed_msgpack_modules=POINT)))) == Point(1)
        assert get(elsewhere.saver(serde=wrap(kind())).with_allowlist(POINT)) == Point(1)


def test_every_way_of_reading_is_wary(local, runner):
    saver = runner.saver()
    first = saver.put(config(), empty_checkpoint() | {"channel_values": {"value": Point(1)}, "odd": Point(1)}, {}, {})
    saver.put_writes(first, [("value", Point(1))], "task")
    second = saver.put(first, empty_checkpoint(), {}, {})
    reader = local.saver()
    for found in (reader.get_tuple(first), list(reader.list(None))[-1]):
        assert found.checkpoint["odd"] == found.checkpoint["channel_values"]["value"] == BLOCKED
        assert found.pending_writes == [("task", "value", BLOCKED)]
    history = reader.get_delta_channel_history(config=second, channels=["value"])
    assert history == {"value": {"seed": BLOCKED, "writes": [("task", "value", BLOCKED)]}}


def test_a_thread_that_was_written_directly_is_trusted_until_another_writes_it(http_url, local, connect, runner):
    direct, own = local.for_user("ada").saver(), connect(http_url).saver()
    put(direct, Point(1))
    assert get(direct) == get(own) == get(runner.saver()) == Point(1)
    put(own, Point(1))
    assert (get(direct), get(own), get(runner.saver())) == (BLOCKED, Point(1), BLOCKED)
    put(runner.saver(), Point(1))
    assert get(direct) == get(own) == get(runner.saver()) == BLOCKED


def test_copies_and_later_writes_keep_the_mark(local, runner):
    put(runner.saver(), Point(1))
    local.saver().copy_thread("t", "copy")
    local.saver().prune(["copy"])
    local.session("t").fork(id="fork")
    assert get(local.saver(), "copy") == get(local.saver(), "fork") == BLOCKED


@pytest.mark.parametrize("claimed", ["", "server"])
def test_a_client_cannot_choose_the_mark(http_url, local, connect, runner, claimed):
    put(runner.saver(), Point(1))
    store = runner._engine.store
    dump = store.run(EVERYONE, threads.dump_thread, "t")
    dump["threads"][0].update(dict.fromkeys(threads.ORIGINS, claimed))
    store.run(EVERYONE, threads.restore_thread, "restored", dump)
    assert store.commit([Write(EVERYONE, [threads.mark_origin("t", claimed)])]) == [None]
    for reader in (local, connect(http_url)):
        assert get(reader.saver()) == get(reader.saver(), "restored") == BLOCKED


def test_pickle_is_not_loaded(local, runner):
    serde = JsonPlusSerializer(pickle_fallback=True)
    put(runner.saver(serde=serde), OnlyPickled())
    with pytest.raises(Sealed, match="pickle"):
        get(local.saver(serde=serde))
    assert type(get(local.saver(serde=serde, trust=True))) is OnlyPickled


def test_a_serializer_without_an_allowlist_must_be_told_to_trust(local, runner):
    put(runner.saver(serde=Pickling()), Point(1))
    with pytest.raises(Forbidden, match="trust=True"):
        get(local.saver(serde=Pickling()))
    assert get(local.saver(serde=Pickling(), trust=True)) == Point(1)


@pytest.mark.parametrize("serde", [JsonPlusSerializer(), encrypting(JsonPlusSerializer()), Subclassed()])
def test_all_but_the_saver_is_always_wary(sqlite_url, connect, serde):
    codec = connect(sqlite_url, serde=serde)._engine.codec
    assert codec.loads(*JsonPlusSerializer().dumps_typed(Point(1))) == BLOCKED


def test_a_conversation_goes_on_elsewhere(local, runner):
    say(chat(runner.saver()), "a")
    assert say(chat(local.saver()), "b") == ["a", "re a", "b", "re b"]


def test_mail_and_a_title_from_another_token_do_not_change_how_a_thread_loads(http_url, local, connect, runner):
    put(runner.saver(), Point(1))
    session = connect(http_url, token=local.tokens.create(user="ada").secret).session("t")
    session.send("hello")
    session.update(title="Renamed", meta={"pinned": True})
    session.stop()
    assert get(runner.saver()) == Point(1)
    assert get(local.saver()) == BLOCKED


class Watching(Pickling):
    loaded = 0

    def loads_typed(self, data):
        self.loaded += 1
        return super().loads_typed(data)


def test_a_strangers_metadata_does_not_reach_such_a_serializer(http_url, sqlite_url, tmp_path, local, connect):
    runner = connect(http_url, token=local.tokens.create(user="ada").secret, serde=Pickling())
    runner.session("s", create=True).update(title="Mine", meta={"a": 1})
    runner.update(meta={"b": 2})
    assert (runner.session("s").title, runner.session("s").meta, runner.meta) == ("Mine", {"a": 1}, {"b": 2})
    threadkeep.copy(sqlite_url, copy := str(tmp_path / "copy.db"))
    for place in (sqlite_url, http_url, copy):
        ada = connect(place, serde=(serde := Watching())).for_user("ada")
        (session,) = ada.sessions()
        assert (session.title, session.meta) == ("[unreadable]", {})
        changes = partial(ada.update, meta={}), partial(session.update, title="x")
        for attempt in (partial(getattr, ada, "meta"), *changes, session.export):
            with pytest.raises(Sealed, match="somebody else"):
                attempt()
        assert serde.loaded == 0


@pytest.mark.parametrize("claimed", ["", "server"])
def test_a_client_cannot_choose_the_mark_of_metadata(http_url, sqlite_url, connect, runner, claimed):
    packed = details.pack(codec_for(Pickling()), {"a": 1})
    assert runner._engine.store.run(EVERYONE, sessions.swap_scope_details, b"", packed, claimed)
    runner._engine.store.run(EVERYONE, moves.receive_scope, "ada", "/project", packed, claimed)
    for place in (sqlite_url, http_url):
        ada = connect(place, serde=Pickling()).for_user("ada")
        for scope in (ada, ada.for_project("/project")):
            with pytest.raises(Sealed, match="somebody else"):
                scope.update(meta={})


def test_malformed_metadata_does_not_spoil_a_list(local, runner):
    runner.session("s", create=True)
    assert runner._engine.store.run(EVERYONE, sessions.swap_session_details, "s", b"", b"junk", False)
    assert [session.title for session in local.sessions()] == ["[unreadable]"]


def test_a_serializer_without_an_allowlist_is_not_given_a_strangers_events(http_url, sqlite_url, local, connect):
    theirs = connect(http_url, token=local.tokens.create().secret, serde=Pickling())
    theirs.stream("events").append("one")
    assert theirs.stream("events").read()[0].data == "one"
    with pytest.raises(Sealed, match="somebody else"):
        connect(sqlite_url, serde=(serde := Watching())).stream("events").read()
    assert serde.loaded == 0
