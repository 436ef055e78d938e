from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage

import threadkeep
from tests.sessions.support import reply, texts, user
from threadkeep import InvalidInput


def test_appended_messages_are_read_back_whole(db):
    original = reply("Hi", id="reply", custom={"kept": [1, None]})
    ids = db.session("chat", create=True).append("Hello", original)
    first, second = db.session().messages()
    assert [(m.id, m.role, m.text) for m in (first, second)] == [
        (ids[0], "user", "Hello"),
        ("reply", "assistant", "Hi"),
    ]
    assert second.original == original


def test_a_known_id_is_edited_in_place_and_keeps_its_time(db):
    session = db.session()
    session.append(user("Same"), user("Same"), reply("Draft", id="r"), user("Later"))
    written = session.messages()[2].created_at
    session.append(reply("Final", id="r"), reply("Final", id="r"))
    assert (texts(session), session.messages()[2].created_at) == (["Same", "Same", "Final", "Later"], written)
    session.append(RemoveMessage("r"))
    assert [m.in_context for m in session.messages()] == [True, True, False, True]


def test_only_the_listed_additional_kwargs_are_stored(db):
    message = AIMessage("Hi", additional_kwargs={"kept": 1, "dropped": 2})
    db.session().append(message, keep_kwargs=["kept"])
    assert db.session().messages()[0].original["additional_kwargs"] == {"kept": 1}
    assert message.additional_kwargs == {"kept": 1, "dropped": 2}


@pytest.mark.parametrize("bad", [5, None, {"content": "no role"}, {"role": "user", "content": object()}])
def test_a_bad_message_stops_the_whole_append(db, bad):
    with pytest.raises((InvalidInput, threadkeep.Unserializable)):
        db.session().append("Fine", bad)
    assert texts(db.session()) == []


def test_half_an_emoji_or_a_date_does_not_lose_the_message(db):
    db.session().append(user("cut \ud83d", on=date(2030, 1, 2), big=2**64))
    assert db.session().messages()[0].original == user("cut ?", on="2030-01-02", big=str(2**64))
    assert texts(db.import_('[{"role": "user", "content": "cut \\ud83d"}]')[0]) == ["cut ?"]


def test_writers_with_databases_of_their_own_lose_nothing(db, url):
    db.session("chat", create=True)

    def write(writer):
        with threadkeep.open(url) as own:
            for step in range(10):
                own.session("chat").append(f"{writer} {step}")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    assert sorted(texts(db.session()), key=lambda text: text[0]) == [f"{w} {s}" for w in range(3) for s in range(10)]


def test_a_write_sent_again_after_a_lost_reply_counts_once(db, monkeypatch):
    session, commit = db.session(), db._engine.store.commit
    monkeypatch.setattr(db._engine.store, "commit", lambda writes: commit(writes) and commit(writes))
    ids = session.append("Once") + session.append("Twice")
    assert [(m.id, m.text) for m in session.messages()] == list(zip(ids, ["Once", "Twice"], strict=True))


@pytest.mark.anyio
async def test_another_users_session_is_not_found(db):
    session = await db.aio.for_user("ann").session("chat", create=True)
    await session.append(HumanMessage("Hello"))
    assert [m.text for m in await session.messages()] == ["Hello"]
    with pytest.raises(threadkeep.NotFound):
        await db.aio.for_user("bob").session("chat", create=True)
