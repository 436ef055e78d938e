import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph

import threadkeep
from tests.usage.support import SEALING
from threadkeep.sessions.search import indexing
from threadkeep.store import postings, search


def chat(scope, id, *texts):
    session = scope.session(id, create=True)
    session.append(*({"role": "user", "content": text} for text in texts))
    return session


def found(scope, text, **options):
    return [hit.message.text for hit in scope.search(text, **options)]


def echo(saver):
    graph = StateGraph(MessagesState).add_node("echo", lambda state: {"messages": [AIMessage("noted")]})
    return graph.add_edge(START, "echo").compile(checkpointer=saver)


def test_a_hit_names_its_session_and_message(db):
    chat(db, "a", "hello", "padding " * 50 + "I want a\nRefund, please " + "more " * 50)
    (hit,) = db.search("refund")
    assert (hit.session.id, hit.message) == ("a", hit.session.messages()[1])
    assert hit.snippet.startswith("…padding") and hit.snippet.endswith("more…")
    assert "I want a Refund, please" in hit.snippet


def test_words_are_found_in_any_script_case_or_width(db):
    cases = {
        "我想去北京旅游。": ["北京", "京", "北京旅游", "旅游 北京"],
        "東京タワーでｶﾞｲﾄﾞを予約": ["タワー", "ガイド", "カ\u3099イト\u3099", "東京タワー"],
        "서울에서 만나요": ["서울"],
        "ฉันชอบกินข้าว": ["ข้าว"],
        "Café Straße ΟΔΟΣ": ["cafe", "CAFE\u0301", "strasse", "οδος"],
        "用Python写ＡＰＩ": ["python", "api", "Python写"],
        "see src/main_loop.py \x00": ["main_loop.py", "loop"],
    }
    chat(db, "a", *cases, "北方的京剧", "北京，京旅，旅游团")
    for text, queries in cases.items():
        for query in queries:
            assert text in found(db, query), query
    assert found(db, "北京旅游") == ["我想去北京旅游。"]
    assert "北方的京剧" not in found(db, "北京")
    assert found(db, "caf") == found(db, "cafe python") == []


def test_any_query_is_plain_text(db):
    chat(db, "a", "cats and dogs", "cats")
    for query in ['"cats" AND dogs*', "cats' and dogs; --", "(cats) -dogs", "dogs\x00\ud800"]:
        assert found(db, query) == ["cats and dogs"]
    for query in ["", " ", "%", "*", '"', "cats OR birds"]:
        assert found(db, query) == []
    for arguments in [{"text": "x" * 1001}, {"text": None}, {"text": "x", "limit": -1}]:
        with pytest.raises(threadkeep.InvalidInput):
            db.search(**arguments)


def test_hits_come_newest_first_up_to_the_limit(db):
    chat(db, "a", "word 1", "word 2")
    chat(db, "b", "word 3")
    assert found(db, "word") == ["word 3", "word 2", "word 1"]
    chat(db, "a", "word 4")
    assert found(db, "word", limit=2) == ["word 4", "word 2"]
    assert found(db, "word", session="b") == ["word 3"]
    assert found(db, "word", limit=0) == []


def test_candidates_that_do_not_match_use_up_no_hits(db):
    chat(db, "a", "北京市", *["北京 京市"] * 30)
    assert found(db, "北京市", limit=1) == ["北京市"]


@pytest.mark.parametrize("look_up_spans", [0, 1000])
def test_a_scope_finds_only_its_own(db, tmp_path, monkeypatch, look_up_spans):
    monkeypatch.setattr(search, "LOOK_UP_SPANS", look_up_spans)
    ann, bob, project = db.for_user("ann"), db.for_user("bob"), db.for_project(tmp_path)
    for id, scope in [("ann", ann), ("bob", bob), ("project", project)]:
        chat(scope, id, f"secret of {id}")
    assert found(ann, "secret") == ["secret of ann"]
    assert len(found(db, "secret")) == 3
    assert found(ann, "bob") == []
    assert found(project, "secret") == ["secret of project"]
    with pytest.raises(threadkeep.NotFound):
        ann.search("secret", session="bob")


def test_edits_and_abandoned_branches_leave_the_results(db):
    graph, config = echo(db.saver()), {"configurable": {"thread_id": "g"}}
    graph.invoke({"messages": [HumanMessage("apple", id="1")]}, config)
    fork = graph.get_state(config).config
    graph.invoke({"messages": [HumanMessage("banana")]}, config)
    assert found(db, "banana") == ["banana"]
    graph.invoke({"messages": [HumanMessage("cherry", id="1")]}, fork)
    assert (found(db, "apple"), found(db, "banana"), found(db, "cherry")) == ([], [], ["cherry"])
    graph.invoke({"messages": [RemoveMessage("1")]}, config)
    db.saver().prune(["g"])
    assert [hit.message.in_context for hit in db.search("cherry")] == [False]


def test_notes_and_thinking_are_not_searched(db):
    answer = {"role": "assistant", "content": [{"type": "text", "text": "banana"}]}
    db.session("a", create=True).append("apple", answer, note="hidden", thinking="hidden")
    assert (found(db, "hidden"), found(db, "apple"), found(db, "banana")) == ([], ["apple"], ["banana"])


def test_a_copy_is_searched_and_outlives_its_source(db):
    chat(db, "a", "apple")
    assert found(db, "apple")
    db.saver().copy_thread("a", "b")
    db.saver().delete_thread("a")
    assert [hit.session.id for hit in db.search("apple")] == ["b"]
    chat(db, "a", "pear")
    assert (found(db, "pear"), found(db, "apple")) == (["pear"], ["apple"])


@pytest.mark.parametrize("serde", SEALING.values(), ids=SEALING)
def test_sealed_sessions_are_skipped_and_counted(url, db, serde):
    chat(db, "open", "apple")
    with threadkeep.open(url, serde=serde) as sealing:
        chat(sealing.for_user("ann"), "sealed", "apple")
        for scope, expected in [(db, (1, 1)), (sealing, (1, 1)), (db.for_user("bob"), (0, 0))]:
            hits = scope.search("apple")
            assert (len(hits), hits.skipped) == expected


def test_random_changes_agree_with_reading_everything(db, monkeypatch):
    for module, name, small in [
        (indexing, "MESSAGES_PER_READ", 40),
        (indexing, "THREADS_PER_PAGE", 2),
        (indexing, "BATCH_BYTES", 300),
        (postings, "VOLUME_BYTES", 2000),
        (search, "LOOK_UP_SPANS", 6),
        (search, "FIRST_PAGE_THREADS", 1),
    ]:
        monkeypatch.setattr(module, name, small)
    dice, chats = random.Random(1), {}
    for _ in range(120):
        id = f"s{dice.randrange(6)}"
        if dice.random() < 0.1:
            db.saver().delete_thread(id)
            chats.pop(id, None)
        else:
            ids = [str(dice.randrange(200)) for _ in range(dice.choice([1, 2, 60]))]
            texts = {one: " ".join(f"w{int(dice.paretovariate(0.4))}" for _ in range(4)) for one in ids}
            db.session(id, create=True).append([{"role": "user", "id": i, "content": t} for i, t in texts.items()])
            chats.setdefault(id, {}).update(texts)
        if dice.random() < 0.4:
            words = {f"w{dice.randrange(1, 30)}", f"w{dice.randrange(1, 3)}"}
            expected = [(s, m) for s, texts in chats.items() for m, text in texts.items() if words <= {*text.split()}]
            hits = db.search(" ".join(words), limit=None)
            assert sorted((hit.session.id, hit.message.id) for hit in hits) == sorted(expected)


def test_writers_that_all_index_at_once_each_see_their_own_writes(url):
    def work(worker):
        with threadkeep.open(url) as db:
            for step in range(12):
                chat(db, f"s{step % 2}", f"common w{worker}x{step}")
                assert len(db.search(f"w{worker}x{step}")) == 1
            return len(db.search("common", limit=None))

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(work, range(4))) == 48


def test_a_read_only_token_finds_what_nobody_has_indexed(http_url, sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        chat(db.for_user("ann"), "a", "apple pie")
        chat(db.for_user("bob"), "b", "apple tart")
        secret = db.tokens.create(user="ann", read_only=True).secret
    with threadkeep.open(http_url, token=secret) as reader:
        assert found(reader, "apple") == ["apple pie"]


@pytest.mark.anyio
async def test_async_hits_have_async_sessions(db):
    chat(db, "a", "apple")
    (hit,) = await db.aio.search("apple")
    assert await hit.session.messages() == [hit.message]


def test_rewinding_hides_a_turn_but_refunds_nothing(db):
    session = chat(db, "a", "apple", "banana")
    session.append({"role": "assistant", "content": "ripe"}, usage={"input_tokens": 7})
    assert found(db, "banana")
    session.rewind(session.turns()[-1])
    assert (found(db, "apple"), found(db, "banana"), session.usage().total) == (["apple"], [], 7)
    session.redo()
    assert found(db, "banana") == ["banana"]
