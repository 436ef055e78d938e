import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

import threadkeep
from tests.sessions.support import CHANNELS, ask, calling, counting_graph, reply, result, texts, user
from threadkeep import Conflict, InvalidInput, estimate_tokens

SYSTEM = {"role": "system", "content": "Be brief."}
SIGNED = {"type": "thinking", "thinking": "Hmm", "signature": "sig"}


@pytest.fixture
def session(db):
    return db.session(create=True)


@pytest.fixture
def local(sqlite_url):
    """For what no database has a say in."""
    with threadkeep.open(sqlite_url) as db:
        yield db.session()


def chat(session, turns):
    session.append([m for n in range(turns) for m in (user(f"question {n}"), reply(f"answer {n} " + "word " * 70))])


def test_the_context_is_fresh_and_follows_another_process(session, url):
    session.append(user("Hello"), calling("a"), result("a"))
    session.context()[1]["tool_calls"][0]["function"]["name"] = "changed"
    with threadkeep.open(url) as other:
        other.session().append(reply("Done", id="last"))
        assert session.context() == [user("Hello"), calling("a"), result("a"), reply("Done")]
        other.session().append(reply("Edited", id="last"))
        assert session.context()[3:] == [reply("Edited")]
        other.session().context(summarize=lambda _: "Summary", force=True)
        assert session.context() == other.session().context()
        assert session.context()[0]["content"].startswith("Summary")


def test_no_answer_shares_a_container_with_one_that_is_still_held(local):
    expected = [user("Hello"), calling("a"), result("a")]
    local.append(expected)
    whole, part = local.context(), local.context()[1]["tool_calls"][0]["function"]
    for spoil in (dict.clear, lambda m: m.update(more=1), lambda m: m["tool_calls"][0]["function"].update(name="x")):
        for _ in range(3):
            assert local.context() == expected
            spoil(local.context()[1])
    assert (whole, part) == (expected, {"name": "look", "arguments": "{}"})


def test_every_source_becomes_openai_style(local):
    from openai.types.chat import ChatCompletionMessage

    local.append(
        HumanMessage("Hello", name="ann"),
        AIMessage("", tool_calls=[{"id": "a", "name": "look", "args": {}}]),
        ToolMessage("done", tool_call_id="a"),
        ChatCompletionMessage(**calling("b")),
        result("b"),
        {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
        {"type": "function_call", "call_id": "d", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "done"},
        {"type": "function_call_output", "call_id": "d", "output": "done"},
        {"type": "web_search_call", "id": "search", "status": "completed"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Bye"}]},
    )
    assert local.context() == [
        user("Hello", name="ann"),
        *(calling("a") | {"content": ""}, result("a")),
        *(calling("b"), result("b")),
        *(calling("c", "d"), result("c"), result("d")),
        reply([{"type": "text", "text": "Bye"}]),
    ]


def test_calls_get_results_and_orphans_are_dropped(local):
    local.append(result("orphan"), user("Go"), calling("a", "b"), result("b"), result("b"), result("stray"))
    assert [(m["role"], m.get("tool_call_id")) for m in local.context()[2:]] == [("tool", "b"), ("tool", "a")]
    assert "interrupted" in local.context()[-1]["content"]
    local.append(result("a"))
    assert local.context() == [user("Go"), calling("a", "b"), result("b"), result("a")]


def test_anthropics_results_stay_with_their_calls_and_start_no_turn(local):
    use = [{"type": "tool_use", "id": id, "name": "look", "input": {}} for id in "ab"]
    local.append(user("Go"), reply(use), user([{"type": "tool_result", "tool_use_id": "a", "content": "done"}]))
    *_, asked, answered = local.context()
    assert asked == reply(use)
    assert sorted(block["tool_use_id"] for block in answered["content"]) == ["a", "b"]
    assert len(local.turns()) == 1


def test_notes_are_for_the_model_and_thinking_is_for_readers(local):
    local.append(user("Hello"), reply("Hi"), note="It is noon", thinking="A greeting")
    local.append(reply([{"type": "thinking", "thinking": "Unsigned"}, SIGNED], reasoning_content="Shown"))
    assert local.context() == [user("It is noon\n\nHello"), reply("Hi"), reply([SIGNED])]
    assert [(m.text, m.thinking) for m in local.messages()] == [
        ("Hello", ""),
        ("Hi", "A greeting"),
        ("", "Unsigned\nHmm\nShown"),
    ]


def test_it_compacts_past_85_percent_and_keeps_the_transcript(session):
    asked = []

    def summarize(messages):
        asked.append(messages)
        return f"summary {len(asked)}"

    session.append(SYSTEM)
    chat(session, 10)
    tokens = sum(map(estimate_tokens, session.context()))
    assert len(session.context(int(tokens / 0.85) + 1, summarize)) == 21
    context = session.context(int(tokens / 0.85) - 1, summarize)
    assert context[:2] == [SYSTEM, user("summary 1")]
    assert [*asked[0], *context[2:]] == [m.original for m in session.messages()[1:-1]]
    assert estimate_tokens(context) < tokens / 2
    assert [(m.kind, m.in_context) for m in session.messages()[1::20]] == [("message", False), ("summary", True)]
    chat(session, 3)
    assert session.context(tokens, summarize, compact_at=0.3)[1] == user("summary 2")
    assert asked[1][0] == user("summary 1")
    assert (len(session.turns()), session.messages()[-1].kind) == (13, "summary")


def test_a_failed_summary_changes_nothing(local):
    chat(local, 5)
    before = local.context()
    with pytest.raises(ZeroDivisionError):
        local.context(100, lambda _: 1 / 0)
    with pytest.raises(InvalidInput, match="no text"):
        local.context(100, lambda _: " ")
    assert local.context() == before


def test_what_arrives_while_summarising_is_kept(session):
    def summarize(_):
        session.append(user("meanwhile"))
        return "summary"

    chat(session, 5)
    context = session.context(summarize=summarize, force=True)
    assert (context[0], context[-1]) == (user("summary"), user("meanwhile"))


def test_the_summarizer_is_never_overfilled_and_its_answer_is_bounded(local):
    sizes = []
    chat(local, 40)
    context = local.context(1000, lambda messages: sizes.append(estimate_tokens(messages)) or "long " * 999)
    assert len(sizes) > 3
    assert max(sizes) <= 1000
    assert estimate_tokens(context[0]) <= 150


def test_a_mid_turn_summary_carries_the_calls_and_drops_earlier_signatures(local):
    local.append(SYSTEM, user("Fix it"))
    for batch in ("abc", "def"):
        for id in batch:
            local.append(calling(id) | {"content": [SIGNED]}, result(id, "line " * 200))
        context = local.context(2000, lambda _: "So far", force=True)
    assert context[2:] == [user("Fix it"), calling("f") | {"content": ""}, result("f", "line " * 200)]
    assert [call["id"] for call in json.loads(context[1]["content"].splitlines()[-1])] == list("abcde")
    local.append(reply([SIGNED]))
    assert local.context()[-1] == reply([SIGNED])


def test_without_a_summarizer_only_the_view_is_cut(local):
    local.append(SYSTEM)
    chat(local, 10)
    local.append(user("Read it"), calling("a"), result("a", "start " + "界" * 5000 + " end"))
    *context, shortened = local.context(300)
    assert context == [SYSTEM, user("Read it"), calling("a")]
    assert (shortened["content"][:5], shortened["content"][-3:]) == ("start", "end")
    assert 250 < estimate_tokens([*context, shortened]) <= 300
    assert len(texts(local)[-1]) == 5010
    with pytest.raises(InvalidInput, match="max_tokens"):
        local.context(5)


def test_the_users_counter_sees_each_message_about_once(local):
    seen = []

    def count(message):
        seen.append(message)
        return 10

    for number in range(30):
        local.append(user(f"message {number}"))
        context = local.context(100, count_tokens=count)
    assert (7 <= len(context) <= 10, context[-1], len(seen) < 60) == (True, user("message 29"), True)


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_graphs_context_is_read_but_not_compacted(db, channel):
    ask(counting_graph(db.saver(), channel), "chat", "one", ("user", "two"))
    assert db.session("chat").context() == [user("one"), reply("seen 1"), user("two"), reply("seen 3")]
    with pytest.raises(Conflict, match="graph"):
        db.session("chat").context(10, lambda _: "summary")


@pytest.mark.anyio
async def test_an_async_summarizer_is_awaited(session):
    async def summarize(messages):
        await asyncio.sleep(0)
        return AIMessage(f"{len(await session.aio.messages())} messages")

    chat(session, 5)
    assert (await session.aio.context(summarize=summarize, force=True))[0] == user("10 messages")


STEPS = st.sampled_from(
    [
        *(user("question"), user("edited", id="x"), reply("answer " * 9, id="x"), reply("answer " * 30)),
        *(calling("a", "b"), result("a"), result("b"), {"type": "remove", "id": "x"}, "summarise"),
    ]
)


@settings(max_examples=40)
@given(st.lists(STEPS, max_size=20))
def test_a_context_kept_up_step_by_step_equals_one_read_cold(sqlite_url, steps):
    with threadkeep.open(sqlite_url) as db:
        session = db.session(create=True)
        for step in steps:
            if step == "summarise":
                session.context(summarize=lambda _: "summary", force=True)
            else:
                session.append(step)
            session.context()
        with threadkeep.open(sqlite_url) as cold:
            assert session.context() == cold.session(session.id).context()
