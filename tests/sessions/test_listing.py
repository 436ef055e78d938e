from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import HumanMessage

import threadkeep
from tests.sessions.support import CHANNELS, SERIALIZERS, ask, counting_graph, reply, stored_bytes, texts, user
from threadkeep import InvalidInput, NotFound, Sealed
from threadkeep.sessions.listing import resolve


def ids(page):
    return [session.id for session in page]


def start(scope, *names):
    for name in names:
        scope.session(name, create=True).append(f"About {name}")


def test_pages_go_from_the_newest_by_cursor_or_offset(db):
    start(db, "a", "b", "cron:1", "c", "d")
    db.session("a").append("Again")
    db.session("b").update(title="Renamed")
    first = db.sessions(limit=2)
    second = db.sessions(limit=3, cursor=first.cursor)
    assert (ids(first), ids(second), second.cursor) == (["a", "d"], ["c", "cron:1", "b"], None)
    assert ids(db.sessions(offset=2, exclude_prefix="cron:")) == ["c", "b"]
    beyond = db.sessions(offset=9, exclude_prefix="cron:")
    assert (beyond, beyond.total, first.total, db.sessions(exclude_prefix="%").total) == ([], 4, 5, 5)
    assert (first[0].title, first[0].message_count) == ("About a", 2)


@pytest.mark.parametrize("bad", [{"limit": -1}, {"offset": "2"}, {"cursor": "nonsense"}, {"exclude_prefix": "\0"}])
def test_bad_paging_is_refused(db, bad):
    with pytest.raises(InvalidInput):
        db.sessions(**bad)


def test_scopes_see_only_their_own(db, tmp_path):
    ann, project = db.for_user("ann"), db.for_project(tmp_path)
    start(ann, "hers")
    start(project, "its")
    start(db.for_user("bob"), "his")
    assert (ids(ann.sessions()), ids(project.sessions()), db.sessions().total) == (["hers"], ["its"], 3)
    assert (ann.session().id, project.session().id, db.session("hers").owner) == ("hers", "its", "ann")
    assert ann.session(create=True).id not in ("hers", "its", "his")
    for scope in (ann, project):
        for find in (scope.session, lambda id: scope.session(id, create=True), lambda id: resolve(scope, id)):  # noqa: B023
            with pytest.raises(NotFound):
                find("his")
    assert texts(db.session("his")) == ["About his"]


def test_a_deleted_session_is_not_made_again_by_its_handle(db):
    session = db.session(create=True)
    session.append("Hello")
    session.delete()
    for use in (session.messages, session.context, lambda: session.append("Hi"), lambda: session.update(title="x")):
        with pytest.raises(NotFound):
            use()
    assert db.sessions() == []


def test_people_name_a_session_by_a_prefix_or_as_the_last(db):
    start(db, "ab", "abc", "abd", "x1")
    assert [resolve(db, name).id for name in ("ab", "x", "last")] == ["ab", "x1", "x1"]
    with pytest.raises(InvalidInput, match="more than one"):
        resolve(db, "a")


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_savers_thread_is_listed_with_its_title_without_being_loaded(url, channel):
    with threadkeep.open(url) as db:
        ask(counting_graph(db.saver(), channel), "chat", HumanMessage("Where is\nmy order?"), "And now?")
    with threadkeep.open(url) as db:
        assert [(s.title, s.message_count) for s in db.sessions()] == [("Where is my order?", 4)]
        assert db._engine.history._cache.recent() == []


def test_the_automatic_title_follows_the_first_question_until_one_is_chosen(db):
    session = db.session(create=True)
    session.append({"role": "system", "content": "Be brief"}, reply("Welcome"))
    assert db.session().title is None
    session.append(user("word\0 " * 40, id="q"), note="It is noon")
    assert db.session().title == "word " * 15 + "word…"
    session.append(user("Edited", id="q"))
    session.update(title="Chosen")
    assert db.session().title == "Chosen"
    session.update(title="")
    assert session.title == "Edited"


def test_meta_merges_under_concurrent_writers(url, tmp_path):
    with threadkeep.open(url) as db:
        db.session("chat", create=True).append(user("Hello", id="m"))

        def write(writer):
            with threadkeep.open(url) as own:
                for step in range(5):
                    patch = {"seen": {f"{writer}.{step}": True}}
                    own.session("chat").update(meta=patch)
                    own.session("chat").annotate("m", patch)
                    own.for_project(tmp_path).update(meta=patch)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(write, range(3)))
        session = db.session("chat")
        metas = (session.meta, session.messages()[0].meta, db.for_project(tmp_path).meta)
        assert [len(meta["seen"]) for meta in metas] == [15, 15, 15]
        session.update(meta={"seen": None, "pinned": True})
        assert (session.meta, db.meta) == ({"pinned": True}, {})
        with pytest.raises(InvalidInput, match="JSON"):
            session.update(meta={"bad": object()})
        with pytest.raises(NotFound):
            session.annotate("missing", {})


@pytest.mark.parametrize("kind", SERIALIZERS)
def test_a_sealed_session_leaves_no_text_in_the_clear(url, kind):
    with threadkeep.open(url, serde=SERIALIZERS[kind]()) as db:
        session = db.session("chat", create=True)
        session.append(user("secret question", id="q"))
        assert db.sessions()[0].title == "secret question"
        session.update(title="secret title", meta={"secret": 1})
        session.annotate("q", {"secret": 2})
        assert (session.title, session.meta, session.messages()[0].meta) == (
            "secret title",
            {"secret": 1},
            {"secret": 2},
        )
        assert session.context() == [user("secret question")]
        assert b"secret" not in stored_bytes(db, "chat")
    with threadkeep.open(url) as db:
        (session,) = db.sessions()
        assert (session.title, session.message_count) == ("[unreadable]", 1)
        for write in (lambda: session.append("plain"), lambda: session.update(title="plain")):
            with pytest.raises(Sealed):
                write()


@pytest.mark.anyio
async def test_async_callers_list_and_update(db):
    start(db, "a", "b")
    page = await db.aio.sessions(limit=1)
    await page[0].update(title="Bee")
    await db.aio.update(meta={"todo": ["ship"]})
    assert (page[0].title, await page.total, await db.aio.meta) == ("Bee", 2, {"todo": ["ship"]})
